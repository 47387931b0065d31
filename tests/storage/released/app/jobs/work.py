"""Jobs that both releases run. `write.py` sets OLD_RELEASE, under which some fail or stall."""

import os
import threading
from dataclasses import dataclass

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from artisan_py import Context, Job, ShouldBeEncrypted, ShouldBeUnique, WithoutOverlapping

IS_OLD = "OLD_RELEASE" in os.environ
said = []


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str]


@dataclass
class Say(Job):
    what: object
    queue: str = "default"
    keep_result = 30 * 86_400

    def handle(self):
        said.append(self.what)
        return self.what


class Secret(Say, ShouldBeEncrypted):
    pass


class Keyed(Say):
    def middleware(self):
        return [WithoutOverlapping("printer").shared()]


class Unique(Say, ShouldBeUnique):
    pass


class Guarded(Say, ShouldBeUnique):
    def middleware(self):
        return [WithoutOverlapping(self.what, release_after=5, expires_after=60)]


class Stalls(Say):
    def handle(self):
        if IS_OLD:
            self.progress(1, 4, "a quarter")
            threading.Event().wait()
        return super().handle()


class Holds(Stalls, Keyed):
    pass


class FailsOnce(Guarded):
    def handle(self):
        if IS_OLD:
            raise ValueError("not yet")
        return super().handle()


class Fails(Say):
    def handle(self):
        raise ValueError(self.what)


class Callback(Guarded):
    def handle(self):
        if IS_OLD:
            raise ValueError("not yet")
        batch, caught = self.batch(), self.caught()
        said.append((self.what, batch and (batch.name, batch.total_jobs), caught and (caught.name, caught.message)))


class SaysContext(Job):
    def handle(self):
        said.append(("context", Context.get("cause")))
