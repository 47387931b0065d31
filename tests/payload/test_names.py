import importlib
import subprocess
import sys

import pytest

from artisan_py.errors import PayloadError
from artisan_py.payload import class_name, display_name, find_class, register_aliases, trust


@pytest.fixture
def project(write, tmp_path):
    trust(tmp_path / "root")
    sys.path[:0] = [str(tmp_path / name) for name in ("root", "root/env/lib", "elsewhere")]
    return write


def test_local_classes_of_one_name_are_told_apart_and_stay_in_their_process():
    def define():
        class Local: ...

        return Local

    first, second = define(), define()
    assert [find_class(class_name(cls)) for cls in (first, second)] == [first, second]
    assert display_name(class_name(first)) == "Local"
    code = f"from artisan_py.payload import find_class; find_class({class_name(first)!r})"
    other = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Local lived only in the process that dispatched it" in other.stderr


def test_the_projects_modules_are_imported_on_demand(project):
    project("root/app/jobs/mail.py", "class Outer:\n    class Inner: ...")
    assert class_name(find_class("app.jobs.mail:Outer.Inner")) == "app.jobs.mail:Outer.Inner"


@pytest.mark.parametrize("file", ["elsewhere/outside.py", "root/env/lib/outside.py", "root/outside/__main__.py"])
def test_a_row_cannot_import_anything_else(project, file):
    project("root/env/pyvenv.cfg")
    project(file, "raise SystemExit('imported')")
    with pytest.raises(PayloadError, match="neither loaded nor part of the project"):
        find_class("outside.__main__:X" if "main" in file else "outside:X")


@pytest.mark.parametrize("name", ["os:system", "os:path", "os:environ.copy", "", ":", ".os:X", "os.path.x.y:Z"])
def test_only_classes_are_found(name):
    with pytest.raises(PayloadError):
        find_class(name)


def test_a_broken_module_gives_its_cause(project):
    project("root/app/mail.py", "1 / 0")
    with pytest.raises(PayloadError, match=r"app\.mail.*ZeroDivisionError"):
        find_class("app.mail:Send")


def test_a_class_named_during_its_import_keeps_an_importable_name(project):
    source = """
        from artisan_py.payload import class_name
        class Base:
            def __init_subclass__(cls):
                cls.early = class_name(cls)
        class Send(Base): ...
        class Wrapper:
            job_class = Send
        send = Wrapper()
    """
    project("root/app/mail.py", source)
    send = importlib.import_module("app.mail").Send
    assert send.early == class_name(send) == "app.mail:Send"
    assert find_class("app.mail:send") is send


def test_a_moved_class_is_found_by_its_own_aliases(project):
    class New:
        aliases = ("app.old:First", "app.old.Second")

    class Child(New): ...

    register_aliases(New)
    register_aliases(Child)
    assert find_class("app.old:First") is find_class("app.old:Second") is New
