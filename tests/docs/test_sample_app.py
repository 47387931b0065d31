import shutil
from pathlib import Path

import pytest

from tests.support.projects import ProjectFolder

TRIAL = """
    @dataclass
    class TrialArchived(Dispatchable):
        note: Note
    class TrialReminder(ShouldQueue):
        queue = "trial"
        def handle(self, event: TrialArchived) -> None:
            Cache.put(f"reminder-{event.note.id}", "sent", 300)
    note = Note.first_or_create(title="Plan", defaults={"body": "trial"})
    Event.listen(TrialArchived, TrialReminder)
    TrialArchived.dispatch(note)
    print(Queue.size("trial"))
    Artisan.call("queue:work", {"--stop-when-empty": True, "--queue": "trial"})
    print(Queue.size("trial"))
    print(Cache.get(f"reminder-{note.id}"))
"""
CATEGORY = """
    @dataclass
    class CategoryCreated(Dispatchable):
        name: str
    trace = []
    Event.listen(CategoryCreated, lambda e: trace.append(f"log: {e.name}"))
    Event.listen(CategoryCreated, lambda e: trace.append(f"cache: {e.name}"))
    CategoryCreated.dispatch("Research")
    print("\\n".join(trace))
"""


@pytest.fixture
def sample_app(project, dialect):
    source = Path(__file__).parents[2] / "sample_app"
    shutil.copytree(source / "app", project.root / "app")
    if dialect == "sqlite":
        del project.environment["DATABASE_URL"]
    return project


def test_listeners_run_in_an_empty_folder(tmp_path):
    folder = ProjectFolder(tmp_path / "empty", None)
    (folder.root / "pyproject.toml").unlink()
    result = folder.run("tinker", "--execute", CATEGORY)
    assert (result.stdout, result.stderr) == ("log: Research\ncache: Research\n", "")
    assert [path.name for path in folder.root.iterdir()] == [".tmp"]


def test_a_listener_defined_in_tinker_is_queued_and_worked(sample_app):
    for _ in range(2):
        result = sample_app.run("tinker", "--execute", TRIAL)
        assert (result.stdout, result.stderr) == ("1\n0\nsent\n", "")


def test_the_demo(sample_app):
    lines = [line.strip() for line in sample_app.run("demo").stdout.splitlines()]
    stages = [
        "archived so far: 1",
        "jobs on [reminders]: 1",
        'mail: Your note "Plan" was archived',
        "jobs on [reminders]: 0",
    ]
    assert [line for line in lines if line in stages] == stages
    turns = [f"{job}Note {what}" for job in ("Trim", "Capitalize", "Sign") for what in ("starts", "ends")]
    assert [line.removeprefix("Holiday: ") for line in lines if line.startswith("Holiday: ")] == turns
    assert "Holiday now reads: 'My holiday list (checked)'" in lines
    resumed = ['mail: Please archive "Draft" within a week', "6.", 'mail: Thank you for archiving "Draft"']
    assert [stage for line in lines for stage in resumed if line.startswith(stage)] == resumed
