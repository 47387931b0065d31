from dataclasses import dataclass
from datetime import timedelta

from artisan_py import Job, Steps

from app.events.note_archived import NoteArchived
from app.mail import Mailer
from app.models.note import Note


@dataclass
class WatchNote(Job):
    """Runs from the top each time it resumes, but a step that has finished is not done again."""

    note: Note

    queue = "watches"

    def handle(self, steps: Steps, mailer: Mailer) -> None:
        steps.run("ask", mailer.send, f'Please archive "{self.note.title}" within a week')
        if steps.wait_for(NoteArchived, self.note.id, timeout=timedelta(days=7)):
            steps.run("thank", mailer.send, f'Thank you for archiving "{self.note.title}"')
        else:
            steps.run("remind", mailer.send, f'"{self.note.title}" is still not archived')
