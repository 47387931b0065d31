"""Our Python and the peers' own, and the environment in which measured processes run."""

import compileall
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE / "programs"
ARTISAN = Path(sys.executable).with_name("artisan-py")
PEERS_PYTHON = (HERE / ".venv-peers").resolve() / "bin" / "python"

_OUR_PACKAGES = ("artisan_py", "alembic", "dotenv", "jinja2", "psycopg", "pygments", "rich", "sqlalchemy", "typer")
_SETTINGS = ("PYTHON", "ARTISAN_", "QUEUE_", "CACHE_", "PG", "DBOS")


def environment(database_url: str) -> dict[str, str]:
    """Without the shell's settings: PYTHONDONTWRITEBYTECODE and PYTHONUNBUFFERED, for two, slow a process down."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
    path = os.pathsep.join(map(str, (PROGRAMS, HERE.parent)))  # This checkout, whichever one is installed.
    return inherited | {"PYTHONPATH": path, "DATABASE_URL": database_url, "PGDSN": database_url}


def warm_bytecode() -> None:
    """Of our side. Pip has compiled the peers."""
    for folder in (PROGRAMS, *(Path(find_spec(name).origin).parent for name in _OUR_PACKAGES)):
        compileall.compile_dir(folder, quiet=2)


def install_peers() -> None:
    home, wanted = PEERS_PYTHON.parents[1], HERE / "peers.txt"
    installed = home / wanted.name
    if installed.exists() and installed.read_text() == wanted.read_text():
        return
    print(f"Installing the peers in {home}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    subprocess.run([PEERS_PYTHON, "-m", "pip", "install", "-q", "-r", wanted], check=True, stdout=sys.stderr)
    installed.write_text(wanted.read_text())


def versions(python: Path | str, *packages: str) -> str:
    code = "import importlib.metadata as m, sys; print(*(f'{n} {m.version(n)}' for n in sys.argv[1:]), sep=', ')"
    return subprocess.check_output([python, "-c", code, *packages], text=True).strip()


def peers_packages() -> Path:
    return next(PEERS_PYTHON.parents[1].glob("lib/*/site-packages"))
