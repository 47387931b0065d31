"""From the settings to the application's sessions and the queue's database."""

from collections.abc import Callable

from artisan_py.database import engines, urls
from artisan_py.database.database import Database
from artisan_py.database.sources import SessionSource
from artisan_py.project import Project
from artisan_py.settings import Settings


def open_source(project: Project, settings: Settings) -> SessionSource:
    url = urls.parse(settings.database_url or urls.DEFAULT_URL, project.root, "DATABASE_URL")
    in_memory = url.get_backend_name() == "sqlite" and not url.database
    return SessionSource(url, settings.queue_pool_size, engines.memory_engine() if in_memory else None)


def open_database(project: Project, settings: Settings, source: Callable[[], SessionSource]) -> Database:
    if settings.queue_database_url:
        url = urls.parse(settings.queue_database_url, project.root, "QUEUE_DATABASE_URL")
        return Database(url, settings.queue_table_prefix)
    return Database(source().url, settings.queue_table_prefix, source().memory)
