from dataclasses import dataclass

from artisan_py import Dispatchable

from app.models.note import Note


@dataclass
class NoteArchived(Dispatchable):
    note: Note
