"""Where a job is stuck. `faulthandler` can tell even while C code holds the interpreter's lock."""

import faulthandler
import linecache
import os
import re
import signal
import time
from contextlib import suppress

from artisan_py.queue.run.failures import is_our_file

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_PATIENCE = 0.2


def answer_requests(descriptor: int) -> None:
    faulthandler.register(signal.SIGUSR2, descriptor, all_threads=True)


def request(pid: int, descriptor: int) -> None:
    """Have a child write its stacks to the file, and wait until it has stopped writing."""
    os.ftruncate(descriptor, 0)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGUSR2)
    give_up_at, size = time.monotonic() + _PATIENCE, 0
    while time.monotonic() < give_up_at:
        time.sleep(0.01)
        size, before = os.fstat(descriptor).st_size, size
        if size and size == before:
            return


def read(descriptor: int, thread: int) -> str:
    """One thread's frames from the last request, as a traceback shows them."""
    dump = os.pread(descriptor, 1 << 22, 0).decode(errors="replace")
    section = re.search(rf"hread 0x0*{thread:x}\b[^\n]*\n((?:  [^\n]*\n)*)", dump)
    lines = []
    for escaped, number, function in reversed(_FRAME.findall(section[1] if section else "")):
        path = re.sub(r"\\[xuU]([0-9a-f]{2,8})", lambda match: match[0].encode().decode("unicode_escape"), escaped)
        if not is_our_file(path) and path != "<string>":
            lines += [
                f'  File "{path}", line {number}, in {function}',
                f"    {linecache.getline(path, int(number)).strip()}",
            ]
    return "\n".join(line for line in lines if line.strip())
