from artisan_py import DB, Artisan, Cache, Queue

from app.events.note_archived import NoteArchived
from app.jobs.edit_note import CapitalizeNote, SignNote, TrimNote
from app.models.note import Note


def demo() -> None:
    """Archive a note and follow its event through the queue, then let jobs take turns on two notes."""
    archive_a_note()
    edit_two_notes()


def archive_a_note() -> None:
    note = Note.first_or_create(title="Plan")

    print("\n1. Dispatched: one listener runs at once, the other is queued in the note's own transaction.")
    with DB.transaction() as session:
        session.add(note)
        note.archived = True
        NoteArchived.dispatch(note)
    print(f"  archived so far: {Cache.get('archived-notes')}")

    print("\n2. Waiting: no worker runs, so the reminder stays in the jobs table.")
    print(f"  jobs on [reminders]: {Queue.size('reminders')}")

    print("\n3. Worked: artisan-py queue:work --queue=reminders --stop-when-empty")
    Artisan.call("queue:work --queue=reminders --stop-when-empty")
    print(Artisan.output(), end="")
    print(f"  jobs on [reminders]: {Queue.size('reminders')}")


def edit_two_notes() -> None:
    print("\n4. Taking turns: six jobs, six free slots. Each note's jobs run in order, and the notes side by side.")
    notes = [Note.first_or_create(title=title) for title in ("Shopping", "Holiday")]
    with DB.transaction() as session:
        for note in notes:
            session.add(note)
            note.body = f"  my {note.title.lower()} list  "
            Queue.bulk([TrimNote(note), CapitalizeNote(note), SignNote(note)])
    Artisan.call("queue:work --queue=edits --concurrency=6 --stop-when-empty")
    for note in notes:
        print(f"  {note.title} now reads: {Note.first_or_create(title=note.title).body!r}")
