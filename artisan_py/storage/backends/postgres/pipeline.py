"""Statements that travel to Postgres together, so that a worker waits only where it needs an answer.

psycopg's own pipeline always waits after it has sent a commit, and the loop has jobs to start just then.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, event

from artisan_py.storage.backends.backend import Answer
from artisan_py.storage.backends.descriptors import readable
from artisan_py.storage.backends.statements import OwnConnection

_LONGEST_WAIT, _FULL_BUFFER_PAUSE = 60.0, 0.001


@dataclass
class _Reply:
    result: Any = None


class OneByOne:
    """Stands in for the pipeline on a connection of another driver."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, sql: str) -> None:
        self._connection.exec_driver_sql(sql).close()

    def send(self) -> None:
        pass

    finish = send


class Pipeline:
    """For a connection that is closed after any error, and never rolled back: that would forget its statements.

    A statement of Core's, or one that is streamed, waits for the pipeline first, so the order holds.
    """

    def __init__(self, connection: OwnConnection) -> None:
        import psycopg.adapt

        self._psycopg, self._connection, self._is_pooled = psycopg, connection, connection.info["pooled"]
        driver: Any = connection.connection.driver_connection
        self._wire = driver.pgconn
        self._converter = psycopg.adapt.Transformer(driver)
        self._names: dict[str, bytes] = {}
        self._awaited: list[_Reply] = []
        self._is_sent = False
        connection.finish_collected = self.finish
        event.listen(connection, "before_cursor_execute", lambda *_: self.finish())

    def add(self, sql: str, values: Sequence[object] = ()) -> Answer:
        """`sql` has its parameters as $1, $2 and so on. Asking for the answer sends all so far, and waits."""
        wire, binary = self._wire, self._psycopg.pq.Format.BINARY
        if self._is_sent:
            self.finish()
        if not self._awaited:
            wire.enter_pipeline_mode()
        texts = self._converter.dump_sequence(values, [self._psycopg.adapt.PyFormat.TEXT] * len(values))
        if self._is_pooled:
            wire.send_query_params(sql.encode(), texts, result_format=binary)
        else:
            wire.send_query_prepared(self._names.get(sql) or self._prepare(sql), texts, result_format=binary)
        self._awaited.append(reply := _Reply())
        return lambda: self._rows_of(reply)

    def send(self) -> None:
        """Let the server start, without waiting for it. Outside BEGIN, what is sent together commits together."""
        if self._awaited and not self._is_sent:
            self._wire.pipeline_sync()
            self._is_sent = True
            while self._wire.flush():
                # The server may be unable to read on until its answers are taken.
                readable([self._wire.socket], _FULL_BUFFER_PAUSE)
                self._wire.consume_input()

    def finish(self) -> None:
        """Wait for every answer, and raise the first error."""
        if not self._awaited:
            return
        self.send()
        replies, self._awaited, self._is_sent = self._awaited, [], False
        for reply in replies:
            reply.result = self._next_result()
            self._next_result()  # Each statement's results end with none.
        self._next_result()  # The commit comes after the last statement's answer, and may yet fail.
        self._wire.exit_pipeline_mode()
        while notification := self._wire.notifies():
            self._wire.notify_handler(notification)

    def _rows_of(self, reply: _Reply) -> list[Any]:
        if reply.result is None:
            self.finish()
        self._converter.set_pgresult(reply.result)
        return self._converter.load_rows(0, reply.result.ntuples, tuple)

    def _prepare(self, sql: str) -> bytes:
        name = self._names[sql] = b"artisan_%d" % len(self._names)
        self._wire.send_prepare(name, sql.encode())
        self._awaited.append(_Reply())
        return name

    def _next_result(self) -> Any:
        wire = self._wire
        while wire.is_busy():
            readable([wire.socket], _LONGEST_WAIT)
            wire.consume_input()
        result = wire.get_result()
        if result is not None and result.status == self._psycopg.pq.ExecStatus.FATAL_ERROR:
            error = self._psycopg.errors.error_from_result(result)
            # An error without a code is not the server's: the connection broke.
            raise error if error.sqlstate else self._psycopg.OperationalError(*error.args)
        return result
