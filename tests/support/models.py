from sqlalchemy import ForeignKey, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column, relationship

from artisan_py import DB


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str] = mapped_column(default="")
    views: Mapped[int] = mapped_column(default=0)
    comments: Mapped[list["Comment"]] = relationship()


class Comment(Base):
    __tablename__ = "comments"
    id: Mapped[int] = mapped_column(primary_key=True)
    note_id: Mapped[int] = mapped_column(ForeignKey("notes.id"))


class Seat(MappedAsDataclass, Base):
    __tablename__ = "seats"
    row: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    guest: Mapped[str]


def create_tables():
    Base.metadata.create_all(DB.engine())


def saved(model):
    with DB.transaction() as session:
        session.add(model)
    return model


def titles():
    with DB.engine().connect() as connection:
        return list(connection.scalars(select(Note.title).order_by(Note.id)))


def count(model):
    with DB.engine().connect() as connection:
        return connection.scalar(select(func.count()).select_from(model))
