"""The running application, for what a job's author touches: `dispatch` and the facades."""

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from artisan_py.application import Application

_current: "Application | None" = None
_booting: "Application | None" = None
_boot_lock = threading.RLock()


def application() -> "Application":
    """The running application. The first call boots the project."""
    return _current or _boot_project()


def running() -> "Application | None":
    """The running application, without booting one."""
    return _current


def install(app: "Application | None") -> "Application | None":
    """Make `app` the running application, and return the one it replaces."""
    global _current
    previous, _current = _current, app
    return previous


def boot(app: "Application") -> "Application":
    """Load the project into `app`, then install it. Other threads never see it half booted."""
    global _booting
    with _boot_lock:
        previous, _booting = install(None), app
        try:
            app.load_project()
            previous = app
        finally:
            _booting = None
            install(previous)
    return app


def _boot_project() -> "Application":
    from artisan_py.application import Application

    with _boot_lock:
        return _current or _booting or boot(Application())
