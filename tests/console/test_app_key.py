import stat

import pytest

from artisan_py import ArtisanError
from artisan_py.queue.encryption import Cipher, generate_key
from artisan_py.settings import Settings

pytestmark = pytest.mark.only("sqlite")


@pytest.fixture
def env(project):
    return project.root / ".env"


def test_a_first_key_goes_into_a_new_private_file(project, env):
    said = project.run("key:generate").stdout
    assert env.read_text().startswith("APP_KEY=base64:")
    assert stat.S_IMODE(env.stat().st_mode) == 0o600
    assert "base64:" not in said
    project.run("key:generate", "--force")
    assert env.read_text().count("base64:") == 2


def test_show_writes_nothing(app, env, artisan):
    assert artisan("key:generate --show").startswith("base64:")
    assert not env.exists()


@pytest.mark.parametrize(
    "text",
    [
        "# mine\nOTHER='a b'\nAPP_KEY={}",
        "\ufeffAPP_KEY=\"{}\"\r\n# mine\r\nOTHER='a b'\r\n",
        "export APP_KEY = {} # mine\n# mine\nOTHER='a b'",
        "app_key={}\n# mine\nOTHER='a b'\n",
    ],
)
def test_rotation_asks_first_and_keeps_every_old_key_usable(app, env, artisan, text):
    env.write_bytes(before := text.format(generate_key()).encode())
    with pytest.raises(ArtisanError, match="--force"):
        artisan("key:generate")
    assert env.read_bytes() == before
    tokens = []
    for _ in range(2):
        tokens.append(Cipher(Settings.load(app.project)).encrypt("secret"))
        artisan("key:generate --force")
    settings = Settings.load(app.project)
    assert len({settings.app_key, *settings.app_previous_keys}) == 3
    assert [Cipher(settings).decrypt(token) for token in tokens] == ["secret", "secret"]
    assert "# mine\nOTHER='a b'\n" in env.read_text()
    assert ("export APP_KEY=" in env.read_text()) == text.startswith("export")


def test_a_blank_key_is_filled_in_and_a_linked_file_stays_linked(project, app, env, artisan):
    shared = project.write("shared.env", "APP_KEY=\n")
    shared.chmod(0o640)
    env.symlink_to(shared)
    artisan("key:generate")
    assert env.is_symlink()
    assert shared.read_text() == f"APP_KEY={Settings.load(app.project).app_key}\n"
    assert stat.S_IMODE(shared.stat().st_mode) == 0o640


def test_a_key_that_the_environment_would_hide_is_not_written(app, env, artisan, monkeypatch):
    monkeypatch.setenv("APP_KEY", generate_key())
    with pytest.raises(ArtisanError, match="set in the environment"):
        artisan("key:generate --force")
    assert not env.exists()


def test_a_secret_that_is_not_ours_is_never_replaced(app, env, artisan):
    env.write_text("APP_KEY=my-own-secret\n")
    with pytest.raises(ArtisanError, match="other code"):
        artisan("key:generate --force")
    assert env.read_text() == "APP_KEY=my-own-secret\n"
