"""Writing a new APP_KEY to `.env` without losing the use of the old one."""

import codecs
import os
import re
from pathlib import Path

from dotenv import dotenv_values, set_key

from artisan_py.errors import ConfigurationError
from artisan_py.queue.encryption import generate_key, secret_in
from artisan_py.settings import Settings


def check_writable(settings: Settings) -> None:
    """Refuse if a key in `.env` would have no effect, or would replace a secret that is not ours."""
    file = settings.env_file
    if file.is_dir():
        raise ConfigurationError(f"{file} is a folder. Name a file as env_file in [tool.artisan], or pass --show.")
    in_file = {name.upper(): value for name, value in dotenv_values(file, encoding="utf-8-sig").items()}
    for name in ("APP_KEY", "APP_PREVIOUS_KEYS"):
        if os.environ.get(name, "").strip() and os.environ[name] != in_file.get(name):
            raise ConfigurationError(
                f"{name} is set in the environment, which wins over {file.name}. Get a key with --show and set it "
                "there, keeping any old key in APP_PREVIOUS_KEYS."
            )
    if settings.app_key and not secret_in(settings.app_key):
        raise ConfigurationError(
            "APP_KEY is set, but is not 32 bytes in base64, so it may be a secret that other code uses. "
            "If nothing does, remove it and run this again."
        )


def write_new_key(settings: Settings) -> None:
    # The old key is saved first, so that a crash in between loses nothing.
    if settings.app_key:
        previous = dict.fromkeys([settings.app_key, *settings.app_previous_keys])
        _set(settings.env_file, "APP_PREVIOUS_KEYS", ",".join(previous))
    _set(settings.env_file, "APP_KEY", generate_key())


def _set(file: Path, name: str, value: str) -> None:
    file = file.resolve()  # A link to a shared file stays a link.
    try:
        file.touch(mode=0o600)
        content = file.read_bytes()
        # Docker's --env-file would keep quotes, and a shell that sources the file needs its `export`.
        set_key(
            file,
            name,
            value,
            quote_mode="never",
            export=bool(re.search(rb"\bexport[ \t]+APP_KEY\b", content)),
            encoding="utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8",
        )
    except OSError as error:
        raise ConfigurationError(f"{file} cannot be written: {error.strerror}. Pass --show to print a key.") from None
