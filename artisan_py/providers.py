"""The base class of what a project puts in `app/providers`."""

from typing import Any

from artisan_py import laravel
from artisan_py.container import Container


class ServiceProvider:
    """Every provider's `register` runs first, then every provider's `boot`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        laravel.check_body(cls, "ServiceProvider")

    def __init__(self, app: Container) -> None:
        self.app = app

    def register(self) -> None:
        """Bind things in `self.app`."""

    def boot(self, *args: Any, **kwargs: Any) -> None:
        """Register listeners, limiters and scheduled tasks. Typed parameters come from the container."""
