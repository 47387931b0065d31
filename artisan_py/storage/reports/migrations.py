"""Which migrations the database has had. Unlike any other reading, it neither needs nor creates the tables."""

from pathlib import Path

from artisan_py.storage import migrate
from artisan_py.storage.database import Database


def migrations(database: Database) -> dict[str, bool]:
    """Whether each has run, by name, the oldest first."""
    with database.translating_errors(), database.engine.connect() as connection:
        revision = migrate.stored_revision(connection, database.tables) or ""
    files = Path(migrate.__file__).with_name("migrations").glob("versions/[0-9]*.py")
    return {file.stem: file.stem.partition("_")[0] <= revision for file in sorted(files)}
