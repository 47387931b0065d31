"""Payloads of `ShouldBeEncrypted` jobs: Fernet under APP_KEY, still readable under APP_PREVIOUS_KEYS."""

import base64
import secrets
from functools import cached_property
from typing import TYPE_CHECKING

from artisan_py.errors import ConfigurationError, PayloadError
from artisan_py.settings import Settings

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

_PREFIX = "base64:"


def generate_key() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


class Cipher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def encrypt(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def decrypt(self, token: str) -> str:
        fernet = self._fernet
        from cryptography.fernet import InvalidToken

        try:
            return fernet.decrypt(token.encode()).decode()
        except InvalidToken:
            raise PayloadError(
                "The payload cannot be decrypted. If APP_KEY was changed, add the old key to APP_PREVIOUS_KEYS."
            ) from None

    @cached_property
    def _fernet(self) -> "MultiFernet":
        if not self._settings.app_key:
            raise ConfigurationError("An encrypted job needs APP_KEY. Run `artisan-py key:generate`.")
        try:
            from cryptography.fernet import Fernet, MultiFernet
        except ImportError:
            raise ConfigurationError(
                "An encrypted job needs `pip install cryptography` (extra [encryption])."
            ) from None
        fernets = []
        for index, key in enumerate([self._settings.app_key, *self._settings.app_previous_keys]):
            try:
                fernets.append(Fernet(key.removeprefix(_PREFIX).replace("+", "-").replace("/", "_")))
            except ValueError:
                setting = "APP_PREVIOUS_KEYS" if index else "APP_KEY"
                raise ConfigurationError(
                    f"{setting} must hold 32 bytes in base64, as `artisan-py key:generate` writes them."
                ) from None
        return MultiFernet(fernets)
