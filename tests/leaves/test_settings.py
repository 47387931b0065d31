import os

import pytest

from artisan_py.errors import ConfigurationError
from artisan_py.project import Project
from artisan_py.settings import Settings, export_env_file


def load(**overrides):
    return Settings.load(Project.find("."), **overrides)


def test_nothing_set_gives_the_defaults(write, tmp_path):
    write(".env/pyvenv.cfg")
    assert load() == Settings(env_file=tmp_path / ".env")


def test_each_source_outranks_the_next(write):
    write("pyproject.toml", "[tool.artisan]\nqueue_lease = 1")
    assert load().queue_lease == 1
    write(".env", "QUEUE_LEASE=2")
    assert load().queue_lease == 2
    os.environ["QUEUE_LEASE"] = "3"
    assert (load().queue_lease, load(queue_lease=4).queue_lease) == (3, 4)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffQUEUE_CONNECTION=sync\r\n",
        "export QUEUE_CONNECTION = 'SYNC' # for now",
        "queue_connection=sync",
        "MODE=sync\nQUEUE_CONNECTION=${MODE}",
        "not ours at all\nQUEUE_CONNECTION=sync",
    ],
)
def test_an_env_file_works_as_people_write_it(write, text):
    write(".env", text)
    assert load().queue_connection == "sync"


@pytest.mark.parametrize("line", ['DATABASE_URL="secret', "DATABASE_URL: secret", "set DATABASE_URL=secret"])
def test_a_broken_line_never_selects_the_default_database(write, line):
    write(".env", f"A=1\n\n{line}\n")
    with pytest.raises(ConfigurationError, match=r"DATABASE_URL in .*, line 3") as caught:
        load()
    assert "secret" not in str(caught.value)


def test_an_env_file_in_another_encoding_is_refused(write):
    write(".env", "QUEUE_LEASE=2".encode("utf-16"))
    with pytest.raises(ConfigurationError, match="UTF-8"):
        load()


@pytest.mark.parametrize(
    "line",
    ["QUEUE_LEASE=nan", "QUEUE_LEASE=0", "QUEUE_POOL_SIZE=1.5", "QUEUE_TABLE_PREFIX=a;b", "CACHE_STORE=r://u:secret@h"],
)
def test_a_bad_value_is_named_with_its_source(write, line):
    write(".env", line)
    with pytest.raises(ConfigurationError, match=rf"{line.partition('=')[0]} in \.env must be") as caught:
        load()
    assert "secret" not in str(caught.value)


def test_a_misspelt_key_gets_a_suggestion(write):
    write("pyproject.toml", "[tool.artisan]\ndatabase-url = 'x'")
    with pytest.raises(ConfigurationError, match=r"database-url in \[tool.artisan\].*database_url\?"):
        load()


def test_secrets_are_cleaned_and_stay_out_of_repr(write):
    os.environ.update(DATABASE_URL=' "postgres://u:secret@h/d" ', APP_PREVIOUS_KEYS="secret1, secret2,", APP_KEY="")
    settings = load(redis_url="redis://:secret@h")
    assert settings.database_url == "postgres://u:secret@h/d"
    assert (settings.app_key, settings.app_previous_keys) == (None, ("secret1", "secret2"))
    assert "secret" not in repr(settings).replace(str(settings.env_file), "")


def test_only_exporting_changes_the_environment_and_it_never_overrides(write):
    write("backend/pyproject.toml", "[tool.artisan]\nenv_file = '../.env'")
    write(".env", "KEPT=file\nADDED=${KEPT}")
    os.environ["KEPT"] = "environment"
    settings = Settings.load(Project.find("backend"))
    assert "ADDED" not in os.environ
    export_env_file(settings)
    assert os.environ["KEPT"] == os.environ["ADDED"] == "environment"


LARAVEL = "DB_CONNECTION=pgsql\nDB_HOST=db.local\nDB_PORT=5433\nDB_DATABASE=shop\nDB_USERNAME=ada\nDB_PASSWORD=sesame\n"


@pytest.mark.parametrize(
    ("text", "ours"),
    [
        (LARAVEL, "DATABASE_URL=postgresql://ada:PASSWORD@db.local:5433/shop in"),
        ("db_connection = 'PgSQL'\r\n", "DATABASE_URL=postgresql://USERNAME:PASSWORD@localhost/DATABASE in"),
        ("DB_CONNECTION=mysql\nDB_HOST=ada:sesame@db", "PASSWORD@HOST/.*QUEUE_DATABASE_URL"),
        ("DB_CONNECTION=sqlite\nDB_DATABASE=/data/shop.db", "DATABASE_URL=sqlite:////data/shop.db"),
        ("DB_URL=postgres://ada:sesame@db/shop", r"DATABASE_URL=\$\{DB_URL\}"),
        ("DB_CONNECTION=postgres", "DATABASE_URL=postgresql://"),
        ("DB_CONNECTION=postgres://ada:sesame@db/shop", r"DATABASE_URL=\$\{DB_CONNECTION\}"),
        ("CACHE_DRIVER=redis", "CACHE_DRIVER in .env.*CACHE_STORE"),
        ("DB_QUEUE=mail", "--queue"),
    ],
)
def test_laravels_variables_are_refused_with_the_line_to_write(write, text, ours):
    write(".env", text)
    with pytest.raises(ConfigurationError, match=ours) as refusal:
        load()
    assert "sesame" not in str(refusal.value)


def test_laravels_variables_may_stay_beside_ours(write):
    write(".env", "DB_CONNECTION=sqlite\nDB_HOST=db.local\nCACHE_DRIVER=file\nCACHE_STORE=database")
    assert load().database_url is None
    write(".env", LARAVEL)
    assert load(sessions="app.db:Session").database_url is None
    os.environ["DATABASE_URL"] = "sqlite://"
    assert load().database_url == "sqlite://"
