"""A worker's slots and its event loop need real threads. Under gevent's or eventlet's they would wait for ever."""

import sys

from artisan_py.errors import ConfigurationError

_PATCHERS = {"gevent.monkey": ("is_module_patched", "threading"), "eventlet.patcher": ("is_monkey_patched", "thread")}


def refuse_green_threads() -> None:
    for module, (question, subject) in _PATCHERS.items():
        if module in sys.modules and getattr(sys.modules[module], question)(subject):
            raise ConfigurationError(
                f"The project applies {module.partition('.')[0]}'s patches, and a worker needs real threads. Apply "
                "them in the web server's entry point, such as wsgi.py, which a worker does not import."
            )
