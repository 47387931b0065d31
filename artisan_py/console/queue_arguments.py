"""What the commands that operate the queue have in common."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from artisan_py import runtime
from artisan_py.console.output import terminal
from artisan_py.errors import ArtisanError

if TYPE_CHECKING:
    from artisan_py.monitor import Monitor

_CONNECTION = "database:"
_OTHER_CONNECTIONS = ("redis:", "sqs:", "beanstalkd:")
_UNITS = {"s sec secs second seconds": 1, "m min mins minute minutes": 60, "h hour hours": 3600, "d day days": 86400}
_MOST_NAMED = 20
_END_OF_CALENDAR = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

ConnectionName = Annotated[
    str, typer.Argument(metavar="[CONNECTION]", help="As in Laravel. The only one is database.", show_default=False)
]
Force = Annotated[bool, typer.Option("--force", help="Do not ask first.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def monitor() -> "Monitor":
    """Without the project's code, which may be what is broken."""
    return runtime.unbooted().monitor


@contextmanager
def heard_by_listeners() -> Iterator[None]:
    """For a command that changes jobs. It boots the project, but must also work while that is broken."""
    try:
        app = runtime.application()
    except (Exception, SystemExit) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        terminal.warn(f"No listener will hear of this, as the project cannot be loaded. {cause}", stderr=True)
        app = runtime.unbooted()
    with app.surroundings():
        yield


def check_connection(name: str) -> None:
    if name.strip().lower() != "database":
        raise ArtisanError(
            f"There is no connection [{name}]: the only one is [database]. "
            f"For a queue of that name, pass {shlex.quote(f'--queue={name.removeprefix(_CONNECTION)}')}."
        )


def words(arguments: list[str]) -> list[str]:
    """Ids that spaces or commas set apart, each once."""
    return list(dict.fromkeys(" ".join(arguments).replace(",", " ").lower().split()))


def queues_meant(text: str) -> tuple[str, ...]:
    """Laravel's `database:mail` is the queue `mail`, unless a queue in use is really called so."""
    from artisan_py.queue.options import queue_list

    names = queue_list(text)
    if not any(name.startswith((_CONNECTION, *_OTHER_CONNECTIONS)) for name in names):
        return names
    in_use = {queue.name for queue in monitor().queues.backlog()}
    for name in names:
        # Not an error: a queue that is really called so may just be empty.
        if name.startswith(_OTHER_CONNECTIONS) and name not in in_use:
            connection, _, queue = name.partition(":")
            terminal.warn(
                f"There is no connection [{connection}], so [{name}] is taken as a queue's whole name. "
                f"For the [{queue}] queue, leave out [{connection}:].",
                stderr=True,
            )
    return queue_list(",".join(name if name in in_use else name.removeprefix(_CONNECTION) for name in names))


def confirm_at_terminal(question: str, force: bool) -> None:
    """For a command whose arguments already say precisely what is to go, and which scripts must be able to run."""
    terminal.confirm(question, force or not terminal.can_ask())


def some(ids: list[int]) -> str:
    rest = f" and {len(ids) - _MOST_NAMED} more" if len(ids) > _MOST_NAMED else ""
    return f"[{', '.join(map(str, ids[:_MOST_NAMED]))}]{rest}"


def moment_meant(text: str, flag: str, now: float) -> float:
    """From how long ago, such as `10m` or `2 hours ago`, or from a date, which is local unless it names its zone."""
    if ago := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([a-z]+)(?: +ago)?", text.strip().lower()):
        for names, length in _UNITS.items():
            if ago[2] in names.split():
                return now - float(ago[1]) * length
    try:
        return datetime.fromisoformat(text.strip().upper()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise ArtisanError(
            f"{flag} takes how long ago, such as 30s, 10m, 2h or 1d, or a date such as 2026-05-01T09:30, not [{text}]."
        ) from None


def as_datetime(seconds: object) -> datetime | None:
    """None for a column that is empty, or that holds no time."""
    if isinstance(seconds, int | float) and 0 <= seconds < _END_OF_CALENDAR:
        return datetime.fromtimestamp(seconds, UTC)
    return None


def local_time(when: datetime | None) -> str:
    return f"{when.astimezone():%Y-%m-%d %H:%M:%S}" if when else "unknown"
