import os
import sys
from contextlib import closing

import psutil

from artisan_py.worker.launcher import Launcher

CHILD = """
import os, sys
from artisan_py.worker.launcher import receive_orders
orders, [file] = receive_orders(int(sys.argv[1]))
os.write(file, f"{len(orders['conclude'])} jobs".encode())
"""


def launcher_with_one_ahead():
    before = set(psutil.Process().children())
    launcher = Launcher([sys.executable, "-c", CHILD])
    launcher.start_ahead()
    [ahead] = set(psutil.Process().children()) - before
    return launcher, ahead


def test_children_get_their_orders_and_files_whether_or_not_they_started_ahead():
    launcher, ahead = launcher_with_one_ahead()
    heard, telling = os.pipe()
    with closing(launcher), open(heard, "rb", buffering=0) as pipe, open(telling, "wb"):
        for is_first in (True, False):
            process = launcher.launch({"conclude": list(range(100_000))}, [telling])
            assert (process.wait(), process.pid == ahead.pid) == (0, is_first)
            assert pipe.read(100) == b"100000 jobs"


def test_a_child_that_never_got_orders_ends_with_its_launcher():
    launcher, ahead = launcher_with_one_ahead()
    launcher.close()
    assert not ahead.is_running()


def test_a_child_that_died_before_its_orders_is_seen_to_have_died():
    launcher, ahead = launcher_with_one_ahead()
    ahead.kill()
    os.waitid(os.P_PID, ahead.pid, os.WEXITED | os.WNOWAIT)
    assert launcher.launch({}, [1]).wait() == -9
