from app.jobs.work import Note, said

from artisan_py import Changes, Observer, ShouldBeEncrypted, ShouldQueue


class NoteObserver(Observer, ShouldQueue):
    def updated(self, note: Note, changes: Changes):
        said.append(("updated", note.title, changes["title"].old))

    def deleted(self, note: Note):
        said.append(("deleted", note.title))


class SecretObserver(Observer, ShouldQueue, ShouldBeEncrypted):
    def deleted(self, note: Note):
        said.append(("deleted in secret", note.title))
