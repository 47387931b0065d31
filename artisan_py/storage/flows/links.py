"""The table `job_links`: numbered lists of what chains and batches keep for later, each under a key.

A chain's positions have no gaps, so its two ends give its length.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from sqlalchemy import BigInteger, Connection, Integer, Text, bindparam, delete, func, insert, select

from artisan_py.model.flows import BATCH_ENDS
from artisan_py.model.job import NewJob
from artisan_py.storage import chunks
from artisan_py.storage.backends.statements import ForRows, first
from artisan_py.storage.database import Database


class Links:
    def __init__(self, database: Database) -> None:
        self._backend, self._links = database.backend, database.tables.job_links
        of_keys = partial(ForRows, database.backend, chain=Text)
        self._keep = of_keys(self._keeping, at=BigInteger, job=Text)
        self._take_first, self._take_some = of_keys(self._taking_first), of_keys(self._taking_some, "most")
        self._ends, self._drop = of_keys(self._reading_ends), of_keys(self._dropping)

    def keep(self, connection: Connection, rows: Sequence[tuple[str, int, str]]) -> None:
        """Each row is a key, a position and a record."""
        self._keep.ask(connection, rows)

    def positions(self, connection: Connection, keys: Iterable[str]) -> dict[str, range]:
        ends = self._ends.ask(connection, _rows(keys))()
        return {key: range(0) if front is None else range(front, back + 1) for key, front, back in ends}

    def take_first(self, connection: Connection, keys: Iterable[str]) -> dict[str, NewJob]:
        return {key: NewJob.load(text) for key, text in self._take_first.ask(connection, _rows(keys))()}

    def take_all(self, connection: Connection, keys: Collection[str]) -> Callable[[], list[tuple[str, int, str]]]:
        """For lists of small records, or short ones. Answers with their rows in order."""
        ask = partial(self._take_some.ask, connection, _rows(keys), chunks.ROWS)
        answer = ask()

        def rows() -> list[tuple[str, int, str]]:
            taken = some = list(answer())
            while len(some) == chunks.ROWS:
                taken += (some := ask()())
            return sorted(map(tuple, taken))

        return rows

    def take_members(self, connection: Connection, key: str) -> Iterator[list[NewJob]]:
        """The rows at the front of the list, up to the end of a batch, a chunk at a time."""
        links, position = self._links, self._links.c.position
        of_key = links.c.chain_id == key
        page = sizes = select(position, func.length(links.c.job)).where(of_key).order_by(position).limit(chunks.ROWS)
        while places := chunks.fitting(connection.execute(page).all(), chunks.BYTES):
            texts = select(links.c.job).where(of_key, position.between(places[0], places[-1])).order_by(position)
            rows = map(NewJob.load, connection.scalars(texts).all())
            jobs = list(takewhile(lambda job: job.name != BATCH_ENDS, rows))
            taken = places[: len(jobs) + 1]
            connection.execute(delete(links).where(of_key, position.between(taken[0], taken[-1])))
            yield jobs
            if len(jobs) < len(places):
                return
            page = sizes.where(position > places[-1])

    def drop(self, connection: Connection, keys: Iterable[str]) -> None:
        """Short lists share a statement, and a long one takes several."""
        links, short, size = self._links, list[str](), 0
        for key, places in self.positions(connection, keys).items():
            if len(places) > chunks.ROWS:
                for start in places[:: chunks.ROWS]:
                    part = links.c.position.between(start, start + chunks.ROWS - 1)
                    connection.execute(delete(links).where(links.c.chain_id == key, part))
            elif places:
                if (size := size + len(places)) > chunks.ROWS:
                    self.drop_short(connection, short)
                    short, size = [], len(places)
                short.append(key)
        self.drop_short(connection, short)

    def drop_short(self, connection: Connection, keys: Iterable[str]) -> None:
        self._drop.ask(connection, _rows(keys))

    def _keeping(self, row: Any) -> Any:
        return insert(self._links).from_select(["chain_id", "position", "job"], select(row.chain, row.at, row.job))

    def _taking_first(self, row: Any) -> Any:
        links, address = self._links, self._backend.row_address
        head = select(address).where(links.c.chain_id == row.chain).order_by(links.c.position).limit(1)
        heads = select(row.chain, head.correlate_except(links).scalar_subquery().label("head")).subquery()
        taking = delete(links).where(self._backend.among(address, select(heads.c.head)))
        return taking.returning(links.c.chain_id, links.c.job)

    def _taking_some(self, row: Any) -> Any:
        links, address = self._links, self._backend.row_address
        some = select(address).select_from(links).where(self._under(row)).limit(bindparam("most", type_=Integer))
        return delete(links).where(self._backend.among(address, some)).returning(*links.c)

    def _reading_ends(self, row: Any) -> Any:
        position, of_key = self._links.c.position, self._links.c.chain_id == row.chain
        return select(row.chain, first(position, of_key), first(position, of_key, descending=True))

    def _dropping(self, row: Any) -> Any:
        return delete(self._links).where(self._under(row))

    def _under(self, row: Any) -> Any:
        return self._backend.among(self._links.c.chain_id, select(row.chain))


def _rows(keys: Iterable[str]) -> list[tuple[str]]:
    return [(key,) for key in keys]
