"""The real job on a plain session. As a program, it pays every order with no queue at all."""

import os

from app.models import Order
from sqlalchemy import create_engine, select
from sqlalchemy.orm import sessionmaker

sessions = sessionmaker(create_engine(os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")))


def pay(number):
    with sessions.begin() as session:
        session.get(Order, number).pay()


if __name__ == "__main__":
    with sessions() as session:
        numbers = session.scalars(select(Order.id).order_by(Order.id)).all()
    for number in numbers:
        pay(number)
