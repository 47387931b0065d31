import os
from pathlib import Path

from artisan_py import WorkerStarting


class AnnounceWorker:
    def handle(self, event: WorkerStarting) -> None:
        Path(f"started-{os.getpid()}").touch()
