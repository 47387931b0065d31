import os
import sys
import textwrap

import pytest

from artisan_py.payload import imports, names


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files under an empty current folder, with imports, settings and trust undone afterwards."""
    own = ("app", "shop", "outside")
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in own}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if not os.path.isdir(os.path.join(entry, "app"))])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.setattr(imports, "_trusted", set())
    monkeypatch.setattr(names, "_aliases", {})

    def write(path, content=""):
        file = tmp_path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return file

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]
    sys.modules.update(hidden)
