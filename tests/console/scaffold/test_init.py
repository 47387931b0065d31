"""`artisan-py init`."""

import os
import subprocess
import tomllib

import pytest

from artisan_py import ConfigurationError
from artisan_py.console.scaffold import init as initializing
from tests.support.projects import CLI

ENGINE = "from sqlalchemy import create_engine\nengine = create_engine('sqlite:///shop.db')\n"
SESSIONS = ENGINE + "from sqlalchemy.orm import sessionmaker\nSessionLocal = sessionmaker(engine)\n"
FACTORY = """
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
db = SQLAlchemy()
def create_app({parameters}):
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///blog.db"
    db.init_app(app)
    return app
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def init(folder, *options, code=0):
    result = subprocess.run([*CLI, "init", *options], cwd=folder, capture_output=True, text=True)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("files", "table"),
    [
        ({}, {"package": "app"}),
        ({"app/main.py": "", "app/db.py": SESSIONS}, {"package": "app", "sessions": "app.db:SessionLocal"}),
        (
            {"src/shop/__init__.py": "", "src/shop/db.py": ENGINE, "tests/__init__.py": "", "conftest.py": SESSIONS},
            {"package": "src/shop", "sessions": "shop.db:engine"},
        ),
        (
            {"backend/app/__init__.py": "", "backend/.env": "", "backend/app/alembic/env.py": ENGINE},
            {"package": "backend/app", "env_file": "backend/.env"},
        ),
        (
            {"blog/__init__.py": FACTORY.format(parameters="config=None"), "tools/__init__.py": "def broken(:"},
            {"package": "blog", "flask": "blog:create_app"},
        ),
        (
            {"app/__init__.py": FACTORY.format(parameters="name"), "wsgi.py": "application = create_app('live')"},
            {"package": "app", "flask": "wsgi:application"},
        ),
        (
            {"app.py": "app = Flask(__name__)\n" + ENGINE},
            {"package": "background", "flask": "app:app", "sessions": "app:engine"},
        ),
    ],
)
def test_it_finds_the_application(tmp_path, files, table):
    write(tmp_path, files)
    assert initializing.propose(tmp_path, None, None, None) == table


@pytest.mark.parametrize(
    ("files", "package", "message"),
    [
        ({"one/__init__.py": "", "two/__init__.py": ""}, None, "one, two. .*--package one"),
        ({"app/a.py": ENGINE, "app/b.py": ENGINE}, None, "--sessions app.a:engine"),
        ({"shop.py": ""}, "shop", "would hide"),
        ({}, "../elsewhere", "inside the project"),
    ],
)
def test_it_does_not_guess_or_shadow(tmp_path, files, package, message):
    write(tmp_path, files)
    with pytest.raises(ConfigurationError, match=message):
        initializing.propose(tmp_path, package, None, None)


@pytest.mark.parametrize(
    "before", ['[project]\nname = "a"  # note\n', "\ufeff[tool.ruff]\r\nx = 1\r\n", "[tool]\nx = 1"]
)
def test_the_rest_of_pyproject_stays_byte_for_byte(tmp_path, before):
    write(tmp_path, {"pyproject.toml": before})
    initializing.append_table(tmp_path, {"package": "app"})
    after = (tmp_path / "pyproject.toml").read_bytes()
    assert after.startswith(before.encode()) and after.endswith(b"\r\n") is ("\r" in before)
    assert tomllib.loads(after.decode("utf-8-sig"))["tool"]["artisan"] == {"package": "app"}


@pytest.mark.parametrize("before", ["tool = {ruff = {}}\n", "[project\n"])
def test_a_file_that_cannot_take_the_table_is_left_alone(tmp_path, before):
    write(tmp_path, {"pyproject.toml": before})
    with pytest.raises(ConfigurationError, match="cannot be added"):
        initializing.append_table(tmp_path, {"package": "app"})
    assert (tmp_path / "pyproject.toml").read_text() == before


def test_an_empty_folder_gets_one_file_once(tmp_path):
    assert f"sqlite:///{tmp_path}/database/database.sqlite" in init(tmp_path)
    assert "already" in init(tmp_path)
    assert "overwrites nothing" in init(tmp_path, "--package=shop", code=1)
    assert os.listdir(tmp_path) == ["pyproject.toml"]
    assert (tmp_path / "pyproject.toml").read_text() == '[tool.artisan]\npackage = "app"\n'


def test_a_backend_folder_with_its_env_file_one_level_up(tmp_path):
    engine = "import os, sqlalchemy\nengine = sqlalchemy.create_engine(os.environ['SHOP_URL'])"
    files = {"backend/pyproject.toml": "", "backend/app/__init__.py": "", "backend/app/core/db.py": engine}
    write(tmp_path, {**files, ".env": "SHOP_URL=postgresql+psycopg://shop:hunter2@127.0.0.1/shop"})
    said = init(tmp_path)
    assert "postgresql://shop:***@127.0.0.1/shop" in said and "artisan-py migrate" in said and "in backend/" in said
    table = {"package": "app", "env_file": "../.env", "sessions": "app.core.db:engine"}
    assert tomllib.loads((tmp_path / "backend/pyproject.toml").read_text())["tool"]["artisan"] == table


def test_it_names_the_database_that_flask_keeps_under_instance(tmp_path):
    write(tmp_path, {"blog/__init__.py": FACTORY.format(parameters=""), ".env": "DATABASE_URL=sqlite:///blog.db"})
    assert f"{tmp_path}/instance/blog.db" in init(tmp_path)


@pytest.mark.parametrize("home", ["", "src/"])
def test_a_django_project_is_told_what_does_not_work_and_set_up_only_by_force(console, home):
    console.write(f"{home}manage.py", "import os\nos.environ.setdefault('DJANGO_SETTINGS_MODULE', 'shop.settings')")
    for package in ("shop", "orders"):
        console.write(f"{home}{package}/__init__.py")
    before = console.files()
    refused = console.run("init")
    assert refused.code == 1 and console.files() == before
    assert "Django's ORM is not supported" in refused.err and "transaction.atomic()" in refused.err
    forced = console.run("init", "--force", "--package=shop")
    assert forced.code == 0 and "Django's ORM is not supported" in forced.err
    assert "[tool.artisan]" in console.read("pyproject.toml")
