import importlib
import os
import subprocess
import sys

import pytest

from artisan_py.errors import ConfigurationError, DiscoveryError
from artisan_py.project import Project


def test_the_leaves_import_no_third_party_library():
    code = (
        "import sys, artisan_py.settings, artisan_py.container, artisan_py.payload\n"
        "print({'sqlalchemy', 'pydantic', 'dotenv'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("marker", ["app/jobs/a.py", "app/models.py", "src/app/events/a.py"])
def test_the_root_is_the_same_from_every_folder_below_it(write, tmp_path, monkeypatch, marker):
    for folder in write(f"one/{marker}").parents:
        if folder.is_relative_to(tmp_path / "one"):
            monkeypatch.chdir(folder)
            assert Project.find().root == tmp_path / "one"


def test_a_configured_root_owns_the_package_it_names(write, tmp_path, monkeypatch):
    write("pyproject.toml", '[tool.artisan]\npackage = "backend/app"')
    monkeypatch.chdir(write("backend/app/jobs/a.py").parent)
    assert Project.find().root == tmp_path


def test_a_project_inside_another_is_its_own(write, tmp_path, monkeypatch):
    write("pyproject.toml", "[tool.artisan]")
    monkeypatch.chdir(write("example/app/jobs/a.py").parent)
    assert Project.find().root == tmp_path / "example"


def test_a_path_outranks_the_variable_which_outranks_the_folder(write, tmp_path):
    for root in (".", "one", "two"):
        write(f"{root}/app/models.py")
    os.environ["ARTISAN_PROJECT"] = "one"
    assert (Project.find().root, Project.find("two").root) == (tmp_path / "one", tmp_path / "two")
    with pytest.raises(ConfigurationError, match="three is not a folder"):
        Project.find("three")


def test_only_the_console_falls_back_to_the_current_folder(write, tmp_path):
    assert Project.find().package_path == tmp_path / "app"
    with pytest.raises(ConfigurationError, match="ARTISAN_PROJECT"):
        Project.find(fall_back_to_cwd=False)


@pytest.mark.parametrize("written", ["shop", "src/shop", "./src/shop/", "src\\shop"])
def test_a_src_layout_is_found_however_it_is_written(write, tmp_path, written):
    write("pyproject.toml", f"\ufeff[tool.artisan]\r\npackage = '{written}'\r\n")
    write("src/shop/jobs.py", "class Ship: ...")
    project = Project.find()
    assert (project.package, project.package_path) == ("shop", tmp_path / "src/shop")
    assert [cls.__module__ for cls in project.classes("jobs")] == ["shop.jobs"]


@pytest.mark.parametrize("package", ["app", "shop"])
def test_a_package_that_is_being_imported_outranks_the_current_folder(write, tmp_path, monkeypatch, package):
    write("one/pyproject.toml", f'[tool.artisan]\npackage = "{package}"')
    write(f"one/src/{package}/__init__.py", "from artisan_py.project import Project\nroot = Project.find().root")
    monkeypatch.chdir(write("two/app/models.py").parent)
    sys.path.insert(0, str(tmp_path / "one/src"))
    assert importlib.import_module(package).root == tmp_path / "one"


def test_an_importable_package_gives_the_root_unless_that_is_ambiguous(write, tmp_path, monkeypatch):
    write("one/app/jobs/a.py")
    sys.path.insert(0, str(tmp_path / "one"))
    assert Project.find(fall_back_to_cwd=False).root == Project.find().root == tmp_path / "one"
    monkeypatch.chdir(write("two/app/models.py").parent)
    with pytest.raises(ConfigurationError, match=r"two or .*one"):
        Project.find(fall_back_to_cwd=False)


def test_modules_load_in_path_order_without_junk(write):
    for name in ("z.py", "billing/b.py", "billing/__init__.py", "a.py"):
        write(f"app/jobs/{name}")
    for name in (".#a.py", "a.py~", "a copy.py", "a.orig.py", ".ipynb_checkpoints/a.py", "__main__.py"):
        write(f"app/jobs/{name}", "raise SystemExit")
    project = Project.find()
    names = [module.__name__.removeprefix("app.jobs.") for module in project.modules("jobs")]
    assert (names, project.modules("events")) == (["a", "billing", "billing.b", "z"], [])


def test_classes_come_once_in_definition_order(write):
    write("app/jobs/a.py", "from app.jobs.b import Later\nclass Z: ...\nclass A: ...\nAlias = Z")
    write("app/jobs/b.py", "class Later: ...")
    assert [cls.__name__ for cls in Project.find().classes("jobs")] == ["Z", "A", "Later"]


@pytest.mark.parametrize(
    ("line", "cause"), [("def (", "SyntaxError"), ("raise SystemExit(3)", "SystemExit"), ("import nope", "nope")]
)
def test_an_import_failure_names_file_line_and_cause(write, line, cause):
    write("app/jobs/a.py", f"x = 1\n{line}")
    with pytest.raises(DiscoveryError, match=rf"{cause}.*\(app/jobs/a.py, line 2\)"):
        Project.find().modules("jobs")


@pytest.mark.parametrize(("shadow", "message"), [("app.py", "is taken by"), ("app/jobs.py", "Keep one")])
def test_a_shadowed_folder_is_reported(write, shadow, message):
    write("app/jobs/a.py")
    write(shadow)
    with pytest.raises(DiscoveryError, match=message):
        Project.find().modules("jobs")


def test_a_reference_loads_or_names_its_setting(write):
    write("app/db.py", "class Db:\n    engine = 7")
    project = Project.find()
    assert project.load("app.db:Db.engine", setting="sessions") == 7
    for reference in ("app.db", "app.db:Missing", "app.missing:Db"):
        with pytest.raises(ConfigurationError, match="sessions"):
            project.load(reference, setting="sessions")


@pytest.mark.parametrize(
    "content",
    [b"[tool.artisan", "[tool.artisan]".encode("utf-16"), b"[tool.artisan]\npackage = 3", b"[tool.artisan-py]"],
)
def test_a_bad_pyproject_is_named(write, content):
    write("pyproject.toml", content)
    with pytest.raises(ConfigurationError, match=r"pyproject\.toml"):
        Project.find()
