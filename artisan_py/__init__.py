"""Laravel's events, listeners and database queue for Python applications.

The public names are listed in `__init__.pyi`. They load on first use, so that commands which need no database start
without importing SQLAlchemy.
"""

from importlib import import_module
from importlib.util import find_spec

import lazy_loader

# The project boots on first use, but a program flushes models and writes log records before that.
_HOOKS = ("artisan_py.events.model_events", "artisan_py.queue.run.log_records")
_FOR_COMMANDS = ("artisan_py.console.artisan", "artisan_py.orm.alembic_hooks", "artisan_py.errors")

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # Python also asks here for a submodule that is not loaded yet.
    if name not in __all__ and not find_spec(f"{__name__}.{name}"):
        from artisan_py.laravel import advice

        # `from ... import` would put its own words in place of an AttributeError's.
        if instead := advice("import", name):
            raise ImportError(f"artisan_py has no {name}. {instead}")
    value = _load(name)
    if value.__module__ not in _FOR_COMMANDS:
        for module in _HOOKS:
            import_module(module)
    return value
