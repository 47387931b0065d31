import subprocess
import sys

import pytest

import artisan_py


def test_every_public_name_loads():
    assert {"Job", "job", "DB", "PayloadError"} < set(artisan_py.__all__)
    assert [name for name in artisan_py.__all__ if not hasattr(artisan_py, name)] == []
    assert not hasattr(artisan_py, "Jobs")


@pytest.mark.parametrize(("name", "hooked"), [("Context", True), ("Event", True), ("Artisan, ArtisanError", False)])
def test_the_first_name_that_a_program_imports_installs_the_hooks_unless_it_is_for_commands(name, hooked):
    code = f"""if True:
        import logging, sys
        from artisan_py import {name}
        print(hasattr(logging.makeLogRecord({{}}), "artisan_context"), "artisan_py.events.model_events" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [str(hooked)] * 2
