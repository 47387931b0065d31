"""Settings: from code, then the environment, then `.env`, then `[tool.artisan]`."""

import io
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from artisan_py import laravel
from artisan_py.errors import ConfigurationError
from artisan_py.laravel.database import database_advice
from artisan_py.project import Project

_LARGEST = 2**63


def _text(value: object) -> str:
    if not isinstance(value, str | Path):
        raise ValueError
    return str(value)


def _matching(pattern: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, text := _text(value).lower()):
            raise ValueError
        return text

    return parse


def _positive(kind: type[int] | type[float], *, or_zero: bool = False) -> Callable[[object], float]:
    def parse(value: object) -> float:
        if not 0 <= (number := kind(str(value))) < _LARGEST or not (number or or_zero):
            raise ValueError
        return number

    return parse


def _keys(value: object) -> tuple[str, ...]:
    keys = value if isinstance(value, list | tuple) else _text(value).split(",")
    return tuple(_text(key) for key in map(_clean, keys) if key is not None)


def _setting(parse: Callable[[object], object], expected: str, default: object = None, *, secret: bool = False) -> Any:
    return field(default=default, repr=not secret, metadata={"parser": (parse, expected, secret)})


@dataclass(frozen=True)
class Settings:
    database_url: str | None = _setting(_text, "a URL, as text", secret=True)
    queue_database_url: str | None = _setting(_text, "a URL, as text", secret=True)
    queue_connection: str = _setting(_matching("database|sync"), '"database" or "sync"', "database")
    queue_lease: float = _setting(_positive(float), "a number of seconds above 0", 20.0)
    queue_pool_size: int = _setting(_positive(int), "a whole number above 0", 10)
    queue_history: float = _setting(_positive(float, or_zero=True), "a number of hours, or 0 to keep none", 48.0)
    queue_history_limit: int = _setting(_positive(int), "a whole number above 0", 1_000_000)
    queue_table_prefix: str = _setting(
        _matching("[a-z_][a-z0-9_]{0,23}"), "at most 24 letters, digits and underscores, with no digit first", ""
    )
    cache_store: str = _setting(_matching("database|redis"), '"database" or "redis"', "database")
    redis_url: str | None = _setting(_text, "a URL, as text", secret=True)
    app_key: str | None = _setting(_text, "text", secret=True)
    app_previous_keys: tuple[str, ...] = _setting(_keys, "keys separated by commas", (), secret=True)
    sessions: str | None = _setting(_text, 'text such as "app.db:SessionLocal"')
    flask: str | None = _setting(_text, 'text such as "blog:create_app"')
    env_file: Path = _setting(_text, "a path", Path(".env"))  # noqa: RUF009  (it returns a field)

    @classmethod
    def load(cls, project: Project, **overrides: object) -> "Settings":
        """Read and check every setting. A blank value, or None, counts as not set."""
        in_code, in_table = "given in code", "in [tool.artisan] of pyproject.toml"
        _check_names(overrides, [*_PARSERS], in_code)
        _check_names(project.config, [*_PARSERS, "package"], in_table)

        def first(name: str, *variables: tuple[Mapping[str, object], str]) -> Any:
            places: list[tuple[Mapping[str, object], str, str]] = [(overrides, name, in_code)]
            places += [(values, name.upper(), origin) for values, origin in variables]
            places += [(project.config, name, in_table)]
            for values, key, origin in places:
                if (value := _clean(values.get(key))) is not None:
                    return _parse(name, value, f"{key} {origin}")
            return None

        named_file = first("env_file")
        env_file = Path(os.path.normpath(project.root / Path(named_file or ".env").expanduser()))
        variables = [(os.environ, "in the environment"), (_read_env_file(env_file), f"in {project.relative(env_file)}")]
        found = {name: first(name, *([] if name in _NOT_VARIABLES else variables)) for name in _PARSERS}
        found["env_file"] = env_file
        _refuse_laravel_variables(*variables[1], found)
        return cls(**{name: value for name, value in found.items() if value is not None})


def export_env_file(settings: Settings) -> None:
    """Let the project's own code see `.env` in `os.environ`. A variable that is already set keeps its value."""
    for name, value in _read_env_file(settings.env_file).items():
        os.environ.setdefault(name, value)


def variable(settings: Settings, name: str) -> str | None:
    """One that is no setting, from the environment or else from `.env`."""
    value = _clean(os.environ.get(name)) or _clean(_read_env_file(settings.env_file).get(name))
    return None if value is None else str(value)


def _read_env_file(file: Path) -> dict[str, str]:
    # A folder called .env is a virtual environment.
    if not file.exists() or file.is_dir():
        return {}
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigurationError(f"{file} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise ConfigurationError(f"{file} is not UTF-8 text. Save it as UTF-8.")

    pairs = []
    for entry in parse_stream(io.StringIO(text)):
        # Skipping a broken line of ours would silently select the default database.
        if entry.value is None and (ours := _OUR_LINE.search(entry.original.string)):
            line = entry.original.line + entry.original.string.count("\n", 0, ours.start(1))
            raise ConfigurationError(
                f"{ours[1]} in {file}, line {line}, cannot be read. Write NAME=value, and close every quote."
            )
        if entry.key and entry.value is not None:
            pairs.append((entry.key, entry.value))
    values = {name: value or "" for name, value in resolve_variables(pairs, override=False).items()}
    ours_in_any_case = {name.upper(): value for name, value in values.items() if name.upper() in _VARIABLES}
    return ours_in_any_case | values


def _refuse_laravel_variables(in_file: Mapping[str, object], origin: str, found: Mapping[str, object]) -> None:
    """A `.env` copied from Laravel would otherwise run on our defaults, and so on SQLite, without a word."""
    given = {name.upper(): str(text) for name, value in in_file.items() if (text := _clean(value))}
    for name in given:
        instead = laravel.advice("variable", name)
        # Once the setting that replaces it is there, it may stay for another program that reads the file.
        if instead and not any(found[ours] is not None and ours.upper() in instead for ours in _PARSERS):
            raise ConfigurationError(f"{name} {origin} would be ignored. {instead}")
    if not any(found[name] for name in ("database_url", "queue_database_url", "sessions", "flask")):
        given |= {
            name: str(text) for name, value in os.environ.items() if name[:3] == "DB_" and (text := _clean(value))
        }
        if instead := database_advice(given):
            raise ConfigurationError(instead)


def _check_names(given: Iterable[str], known: list[str], origin: str) -> None:
    for name in given:
        if name not in known:
            from difflib import get_close_matches

            close = get_close_matches(name.lower(), known, n=1)
            advice = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(known)}."
            raise ConfigurationError(f"{name} {origin} is not a setting. {advice}")


def _clean(value: object) -> object:
    if not isinstance(value, str):
        return value
    value = value.strip()
    # Docker's --env-file and cmd.exe keep the quotes that a shell would remove.
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1].strip()
    return value or None


def _parse(name: str, value: object, label: str) -> object:
    parser, expected, secret = _PARSERS[name]
    try:
        return parser(value)
    except (ValueError, OverflowError):
        # Only a short, plain word is repeated: anything else may be a secret, pasted in the wrong place.
        harmless = not secret and re.fullmatch(r"[\w .,-]{1,30}", str(value))
        raise ConfigurationError(f"{label} must be {expected}{f', not {value!r}' if harmless else ''}.") from None


_PARSERS = {setting.name: setting.metadata["parser"] for setting in fields(Settings)}
_NOT_VARIABLES = ("sessions", "flask", "env_file")
_VARIABLES = [name.upper() for name in _PARSERS if name not in _NOT_VARIABLES]
_OUR_LINE = re.compile(rf"^[ \t]*(?:(?:export|set)[ \t]+)?({'|'.join(_VARIABLES)})\b[ \t]*\S", re.M | re.I)
