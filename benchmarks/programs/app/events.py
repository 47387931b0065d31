from dataclasses import dataclass

from app.models import Order
from artisan_py import Dispatchable


@dataclass
class OrderPaid(Dispatchable):
    order: Order


@dataclass
class AsyncOrderPaid(Dispatchable):
    order: Order
