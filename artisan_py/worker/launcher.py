"""Starts a child's interpreter, and gives it its orders. It imports little, so that it can be used first of all."""

import json
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_MOST_FILES = 8


class Launcher:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._ahead: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start_ahead(self) -> None:
        """Let the first child load its libraries while the supervisor loads its own."""
        self._ahead = self._start()

    def launch(self, orders: dict[str, Any], files: Sequence[int]) -> "subprocess.Popen[bytes]":
        (process, channel), self._ahead = self._ahead or self._start(), None
        with channel, suppress(ConnectionError):  # A child that has died already is found out like any other.
            socket.send_fds(channel, [b" "], files)
            channel.sendall(json.dumps(orders).encode())
        return process

    def close(self) -> None:
        if self._ahead:
            process, channel = self._ahead
            with process, channel:
                process.kill()

    def _start(self) -> "tuple[subprocess.Popen[bytes], socket.socket]":
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, so that Ctrl-C spares a job's subprocesses and a kill reaches them.
            command = [*self._command, str(theirs.fileno())]
            return subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True), ours


def receive_orders(descriptor: int) -> tuple[dict[str, Any], list[int]]:
    """In the child: its orders and files. It exits if the supervisor has died before it gave them."""
    with socket.socket(fileno=descriptor) as channel, channel.makefile("rb") as stream:
        _, files, _, _ = socket.recv_fds(channel, 1, _MOST_FILES)
        if not (text := stream.read()):
            sys.exit(1)
    return json.loads(text), files
