"""A program builds most statements of `storage` once. With `--fast`, the tests' many applications do too.

SQLAlchemy's expressions never change, so a line that builds one from the same parts again may have the same one.
What is missing from the two lists is simply built anew.
"""

import functools
import importlib
import pkgutil
import random
import sys
from types import SimpleNamespace

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

import artisan_py
from artisan_py import storage
from artisan_py.storage.backends import statements
from artisan_py.testing import isolation
from artisan_py.worker import upkeep

FUNCTIONS = {
    sa: "and_ bindparam case cast delete insert literal_column null or_ select tuple_ union_all update",
    sqlite: "insert",
    statements: "constant first",
}
METHODS = {
    sa.ColumnElement: "__add__ __and__ __eq__ __ge__ __gt__ __invert__ __le__ __lt__ __mul__ __ne__ __or__ __sub__ "
    "between contains desc in_ is_ is_not is_not_distinct_from label not_in not_like",
    sa.Select: "correlate correlate_except cte exists group_by limit offset order_by scalar_subquery subquery where "
    "with_for_update",
    sa.CompoundSelect: "limit offset subquery",
    sa.CTE: "union_all",
    sa.Table: "alias",
    sa.Function: "table_valued",
    sa.Insert: "from_select returning values",
    sa.Update: "returning values where",
    sa.Delete: "returning where",
    sqlite.Insert: "on_conflict_do_nothing on_conflict_do_update",
    type(sa.func): "__call__",
}
VALUES, LISTS, FUNC, STORAGE = {str, int, float}, {tuple, list, set}, type(sa.func), storage.__path__[0]
dice = random.Random()


def identity(part):
    kind = type(part)
    if kind in VALUES:
        return kind, part
    if kind in LISTS:
        return tuple(map(identity, part))
    if kind is dict:
        return tuple(map(identity, part.items()))
    return identity(vars(part)) if kind is FUNC else id(part)


def remembering(build):
    built = {}

    @functools.wraps(build)
    def recall(*parts, **options):
        caller = sys._getframe(1)
        if not (file := caller.f_code.co_filename).startswith(STORAGE):
            return build(*parts, **options)
        key = (
            file,
            caller.f_code.co_firstlineno,
            caller.f_lasti,
            identity(parts),
            identity(options) if options else None,
        )
        # The parts are kept too, or another object could get the id of one.
        return (built.get(key) or built.setdefault(key, (build(*parts, **options), parts, options)))[0]

    return recall


def repeat_random_names():
    """Workers' ids and the names of isolated queues' tables are parts of statements."""
    dice.seed(0)


def install():
    for owner, names in METHODS.items():
        for name in names.split():
            setattr(owner, name, remembering(getattr(owner, name)))
    functions = [getattr(owner, name) for owner, names in FUNCTIONS.items() for name in names.split()]
    instead = {id(function): remembering(function) for function in functions}
    for found in pkgutil.walk_packages(artisan_py.__path__, "artisan_py."):
        if ".migrations." not in found.name:
            names = vars(importlib.import_module(found.name))
            names.update({name: instead[id(value)] for name, value in names.items() if id(value) in instead})
    secrets = SimpleNamespace(randbits=dice.getrandbits, token_hex=lambda size: dice.randbytes(size).hex())
    upkeep.secrets = isolation.secrets = secrets
