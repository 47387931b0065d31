from dataclasses import dataclass

from artisan_py import Dispatchable, ShouldWakeJobs

from app.models.note import Note


@dataclass
class NoteArchived(Dispatchable, ShouldWakeJobs):
    note: Note

    def wake_id(self) -> int:
        return self.note.id
