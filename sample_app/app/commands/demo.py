from artisan_py import DB, Artisan, Cache, Queue

from app.events.note_archived import NoteArchived
from app.jobs.edit_note import CapitalizeNote, SignNote, TrimNote
from app.jobs.watch_note import WatchNote
from app.models.note import Note


def demo() -> None:
    """Follow an event through the queue, let jobs take turns on two notes, and resume a job with an event."""
    archive_a_note()
    edit_two_notes()
    watch_a_note()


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


def watch_a_note() -> None:
    print("\n5. Suspended: a job with steps asks for a note to be archived, and waits for that event without a worker.")
    with DB.transaction() as session:
        session.add(note := Note(title="Draft"))
        WatchNote(note).dispatch()
    Artisan.call("queue:work --queue=watches --stop-when-empty")
    print(Artisan.output(), end="")

    print("\n6. Resumed: the event wakes the job, which goes on behind its last step and does not ask again.")
    with DB.transaction() as session:
        session.add(note)
        note.archived = True
        NoteArchived.dispatch(note)
    Artisan.call("queue:work --queue=watches,reminders --stop-when-empty")
    print(Artisan.output(), end="")
