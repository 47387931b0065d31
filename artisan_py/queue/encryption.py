"""Payloads of `ShouldBeEncrypted` jobs: Fernet under APP_KEY, still readable under APP_PREVIOUS_KEYS."""

import base64
import secrets
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from artisan_py.errors import ConfigurationError, PayloadError
from artisan_py.model.guards import key_number
from artisan_py.model.returned import Returned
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

    def seal(self, text: str, encrypted: bool) -> str:
        return Returned(encrypted, self.encrypt(text) if encrypted else text).dump()

    def unseal(self, stored: Returned) -> str:
        return self.decrypt(stored.value) if stored.encrypted else stored.value

    def key_numbers(self, text: str) -> list[int]:
        """A key's number under each of the application's keys, the current one first. No guess can be tried on it."""
        return [key_number(text, secret) for secret in self._secrets]

    @cached_property
    def _fernet(self) -> "MultiFernet":
        keys = [base64.urlsafe_b64encode(secret) for secret in self._secrets]
        try:
            from cryptography.fernet import Fernet, MultiFernet
        except ImportError:
            raise ConfigurationError(
                "An encrypted job needs `pip install cryptography` (extra [encryption])."
            ) from None
        return MultiFernet(map(Fernet, keys))

    @cached_property
    def _secrets(self) -> list[bytes]:
        if not self._settings.app_key:
            raise ConfigurationError("An encrypted job needs APP_KEY. Run `artisan-py key:generate`.")
        previous = [_secret(key, "APP_PREVIOUS_KEYS") for key in self._settings.app_previous_keys]
        return [_secret(self._settings.app_key, "APP_KEY"), *previous]


def secret_in(key: str) -> bytes | None:
    with suppress(ValueError):
        if len(secret := base64.urlsafe_b64decode(key.removeprefix(_PREFIX))) == 32:
            return secret
    return None


def _secret(key: str, setting: str) -> bytes:
    if secret := secret_in(key):
        return secret
    raise ConfigurationError(f"{setting} must hold 32 bytes in base64, as `artisan-py key:generate` writes them.")
