from collections.abc import Mapping
from typing import Self

from artisan_py import DB
from sqlalchemy import select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"

    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str]
    body: Mapped[str] = mapped_column(default="")
    archived: Mapped[bool] = mapped_column(default=False)

    @classmethod
    def first_or_create(cls, defaults: Mapping[str, object] | None = None, **attributes: object) -> Self:
        """The first note with these attributes. If there is none, one is made with `defaults` too, and committed."""
        with DB.transaction() as session:
            note = session.scalar(select(cls).filter_by(**attributes).order_by(cls.id).limit(1))
            if note is None:
                note = cls(**{**(defaults or {}), **attributes})
                session.add(note)
        return note
