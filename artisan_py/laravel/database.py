"""Turns the DB_ variables of a Laravel `.env` into the line that we need."""

import re
from collections.abc import Mapping

from artisan_py.laravel.names import SCHEMES

_DEFAULT_FILE = "database/database.sqlite"


def database_advice(variables: Mapping[str, str]) -> str | None:
    """If Laravel's variables name another database than our default: the line to write. It shows no password."""

    def part(name: str, default: str) -> str:
        value = variables.get(f"DB_{name}", default)
        return value if re.fullmatch(r"[\w./\\-]{0,200}", value) else name

    driver = variables.get("DB_CONNECTION", "").lower()
    also = ""
    if given := next((name for name in ("DB_URL", "DB_CONNECTION") if "://" in variables.get(name, "")), None):
        url = f"${{{given}}}"
    elif driver == "sqlite" and not part("DATABASE", _DEFAULT_FILE).replace("\\", "/").endswith(_DEFAULT_FILE):
        given, url = "DB_DATABASE", f"sqlite:///{part('DATABASE', '')}"
    elif driver not in ("", "sqlite"):
        port = f":{part('PORT', '')}".rstrip(":")
        server = f"{part('USERNAME', 'USERNAME')}:PASSWORD@{part('HOST', 'localhost')}{port}"
        given, url = "DB_CONNECTION", f"{SCHEMES.get(driver, 'postgresql')}://{server}/{part('DATABASE', 'DATABASE')}"
        also = " The queue needs SQLite or Postgres, so set QUEUE_DATABASE_URL too." * (driver in SCHEMES)
    else:
        return None
    return f"{given} would be ignored, and {_DEFAULT_FILE} used. Write DATABASE_URL={url} in .env.{also}"
