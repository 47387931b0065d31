"""The running application, for what a job's author touches: `dispatch` and the facades."""

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from artisan_py.application import Application

_current: "Application | None" = None
_booting: "Application | None" = None
_prepared: dict[str, "Application"] = {}
_boot_lock = threading.RLock()


def application() -> "Application":
    """The running application. The first call boots the project."""
    return _current or _boot_project()


def unbooted() -> "Application":
    """The application that `application` gives, without loading its project for this.

    For what modules do as they are imported: booting then would import listeners into a half-imported program.
    """
    if known := _current or _booting:
        return known
    from artisan_py.application import Application

    return _prepared.get("app") or _prepared.setdefault("app", Application())


def running() -> "Application | None":
    """The running application, without booting one."""
    return _current


def install(app: "Application | None") -> "Application | None":
    """Make `app` the running application, and return the one it replaces."""
    global _current
    previous, _current = _current, app
    _prepared.clear()
    return previous


def boot(app: "Application") -> "Application":
    """Load the project into `app`, then install it. Other threads never see it half booted."""
    global _booting
    with _boot_lock:
        _booting = app
        previous = install(None)
        try:
            app.load_project()
            previous = app
        finally:
            _booting = None
            install(previous)
    return app


def _boot_project() -> "Application":
    with _boot_lock:
        return _current or _booting or boot(unbooted())
