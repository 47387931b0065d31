"""The jobs that a deploy changes: release 2 adds a field and a class. This file is copied to app/releases.py."""

import os
from dataclasses import dataclass

from app.jobs import Trace, Write

from artisan_py import DB

RELEASE = int(os.environ["RELEASE"])


@dataclass
class Purge(Write):
    if RELEASE == 2:
        dry_run: bool = False

    def handle(self):
        super().handle()
        DB.session().add(Trace(number=self.number, part="spared" if RELEASE == 2 and self.dry_run else "purged"))


if RELEASE == 2:

    class Archive(Write):
        pass
