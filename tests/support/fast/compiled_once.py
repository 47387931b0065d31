"""A program builds our tables and compiles their statements once. With `--fast`, the tests' many databases do too.

It is for SQLite alone: on Postgres a database writes its schema into its tables.
"""

import functools

from sqlalchemy import Dialect

from artisan_py.storage import database
from artisan_py.storage.backends import engines
from artisan_py.storage.backends.statements import Prepared


class CacheOfAllEngines(dict):
    """SQLAlchemy's keys hold the dialect, of which each engine has an instance of its own."""

    def get(self, key):
        return super().get(by_driver(key))

    def __setitem__(self, key, compiled):
        super().__setitem__(by_driver(key), compiled)


def by_driver(key):
    return tuple(type(part) if isinstance(part, Dialect) else part for part in key)


def install():
    create, compile_anew, of_core, of_ours = engines._create, Prepared._compile, CacheOfAllEngines(), {}

    def create_with_cache(*arguments, **options):
        engine = create(*arguments, **options)
        engine.update_execution_options(compiled_cache=of_core)
        return engine

    def compile_once(prepared, connection, for_cursor):
        if not (shape := prepared._statement._generate_cache_key()):
            return compile_anew(prepared, connection, for_cursor)
        values = repr([bind.effective_value for bind in shape.bindparams])
        key = shape.key, values, prepared._names, type(connection.dialect), for_cursor
        compiled = of_ours.get(key) or of_ours.setdefault(key, compile_anew(prepared, connection, for_cursor))
        prepared._compiled[for_cursor] = compiled
        return compiled

    database.Tables = functools.cache(database.Tables)
    engines._create, Prepared._compile = create_with_cache, compile_once
