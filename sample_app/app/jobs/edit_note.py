"""Three jobs that each read a note's body and write it back. Run at once, they would undo each other's work."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

from artisan_py import Job, Middleware, WithoutOverlapping

from app.models.note import Note


@dataclass
class EditNote(Job, ABC):
    note: Note

    queue = "edits"

    def middleware(self) -> list[Middleware]:
        return [WithoutOverlapping(f"note:{self.note.id}").shared()]

    def handle(self) -> None:
        body = self.edit(self.note.body)
        self._say("starts")
        time.sleep(0.2)  # Stands for a slow service.
        self.note.body = body
        self._say("ends")

    def _say(self, what: str) -> None:
        # In one piece, so that the lines of two threads do not mix.
        print(f"  {self.note.title}: {type(self).__name__} {what}\n", end="")

    @abstractmethod
    def edit(self, body: str) -> str: ...


class TrimNote(EditNote):
    def edit(self, body: str) -> str:
        return body.strip()


class CapitalizeNote(EditNote):
    def edit(self, body: str) -> str:
        return body.capitalize()


class SignNote(EditNote):
    def edit(self, body: str) -> str:
        return f"{body} (checked)"
