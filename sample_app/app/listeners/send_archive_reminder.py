from artisan_py import ShouldQueue

from app.events.note_archived import NoteArchived
from app.mail import Mailer


class SendArchiveReminder(ShouldQueue):
    queue = "reminders"
    tries = 3
    backoff = (1, 10, 60)

    def __init__(self, mailer: Mailer) -> None:
        self.mailer = mailer

    def handle(self, event: NoteArchived) -> None:
        self.mailer.send(f'Your note "{event.note.title}" was archived')
