"""The real job's model, which the peers use too."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from stamps import stamp


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str]
    status: Mapped[str]
    payments: Mapped[int]

    def pay(self) -> None:
        self.status = "paid"
        self.payments += 1
        stamp(self.id)
