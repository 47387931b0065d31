import os
from pathlib import Path

from app.events import AsyncOrderPaid, OrderPaid
from artisan_py import ShouldQueue, WorkerStarting


class RecordPayment(ShouldQueue):
    def handle(self, event: OrderPaid) -> None:
        event.order.pay()


class AsyncRecordPayment(ShouldQueue):
    async def handle(self, event: AsyncOrderPaid) -> None:
        event.order.pay()


class AnnounceWorker:
    def handle(self, event: WorkerStarting) -> None:
        Path(f"started-{os.getpid()}").touch()
