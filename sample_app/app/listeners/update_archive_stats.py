from artisan_py import Cache

from app.events.note_archived import NoteArchived


class UpdateArchiveStats:
    def handle(self, event: NoteArchived) -> None:
        Cache.increment("archived-notes")
