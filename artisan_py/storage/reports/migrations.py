"""Which migrations the database has had. Unlike any other reading, it neither needs nor creates the tables."""

from pathlib import Path

from artisan_py.storage import migrate
from artisan_py.storage.database import Database


def migrations(database: Database) -> dict[str, bool]:
    """Whether each has run, by name, the oldest first."""
    revision = database.stored_revision() or ""
    files = Path(migrate.__file__).with_name("migrations").glob("versions/[0-9]*.py")
    return {file.stem: file.stem.partition("_")[0] <= revision for file in sorted(files)}
