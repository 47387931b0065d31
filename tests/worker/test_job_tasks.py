"""The tasks that an async job starts."""

import asyncio
import gc
import http.server
import sys
import threading
import time
import warnings

import anyio
import httpx
import pytest
from sqlalchemy import text

from artisan_py import DB, Cache, Job, bridge

sqlite_only = pytest.mark.only("sqlite")


@pytest.fixture
def in_a_job(app, work, stored):
    """Await a function in a worker's job, and return what it gave."""

    def run(function):
        results = []

        class Awaits(Job):
            async def handle(self):
                results.append(await function())

        job_id = Awaits.dispatch()
        work()
        assert results, stored(job_id).traceback
        return results[0]

    return run


async def by_gather(coroutine):
    return (await asyncio.gather(coroutine))[0]


async def by_task_group(coroutine):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(coroutine)
    return task.result()


async def by_anyio(coroutine):
    results = []

    async def keep():
        results.append(await coroutine)

    async with anyio.create_task_group() as group:
        group.start_soon(keep)
    return results[0]


def test_plain_helpers_work_in_a_task_however_it_was_started(in_a_job):
    async def helper():
        await asyncio.sleep(0)
        return bridge.can_suspend(), DB.session().scalar(text("SELECT 7")), Cache.get("absent", 8)

    async def each_way():
        nested = by_gather(by_task_group(helper()))
        ways = by_gather(helper()), by_task_group(helper()), by_anyio(helper()), asyncio.wait_for(helper(), 60), nested
        return [await way for way in ways]

    assert in_a_job(each_way) == [(True, 7, 8)] * 5


@sqlite_only
def test_a_task_is_named_fails_and_is_cancelled_as_usual(in_a_job):
    async def fails():
        raise KeyError("lost")

    async def sleeps():
        bridge.sleep(600)

    async def start_some():
        tasks = [asyncio.create_task(coroutine) for coroutine in (fails(), fails(), sleeps())]
        tasks[0].cancel()
        await asyncio.sleep(0)
        assert "sleeps()" in repr(tasks[2])
        tasks[2].cancel()
        with pytest.raises(TypeError, match="coroutine"):
            await asyncio.create_task(fails)
        return [type(result) for result in await asyncio.gather(*tasks, return_exceptions=True)]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        assert in_a_job(start_some) == [asyncio.CancelledError, KeyError, asyncio.CancelledError]
        gc.collect()
    assert [warning for warning in caught if "never awaited" in str(warning.message)] == []


@sqlite_only
def test_anyio_cancels_tasks_and_httpx_fetches_in_them(in_a_job):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    ended = []

    async def in_a_thread():
        try:
            bridge.blocking(lambda: (time.sleep(0.05), ended.append("thread")))
        finally:
            ended.append("task")

    async def fetch():
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep_forever)
            group.start_soon(in_a_thread)
            group.cancel_scope.cancel()
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False) as client:
            return [response.status_code for response in await asyncio.gather(client.get("/"), client.get("/"))]

    try:
        assert in_a_job(fetch) == [501, 501]
    finally:
        server.shutdown()
        server.server_close()
    assert ended == ["thread", "task"]


@sqlite_only
def test_the_applications_task_factory_still_makes_the_tasks(in_a_job):
    made = []

    def factory(loop, coroutine, **options):
        async def traced():
            made.append(coroutine.__name__)
            return await coroutine

        eagerly = {"eager_start": loop.is_running()} if sys.version_info >= (3, 12) else {}
        return asyncio.Task(traced(), loop=loop, **options | eagerly)

    async def helper():
        bridge.sleep(0.001)
        await asyncio.sleep(0.001)
        return bridge.can_suspend()

    async def with_factory():
        asyncio.get_running_loop().set_task_factory(factory)
        return await asyncio.gather(helper(), helper())

    assert (in_a_job(with_factory), made[:2]) == ([True, True], ["helper", "helper"])


@sqlite_only
def test_a_task_that_blocks_the_loop_uses_up_only_its_own_jobs_time(app, work, stored):
    class Neighbour(Job):
        timeout = 0.5

        async def handle(self):
            await asyncio.sleep(0.05)

    class Blocks(Job):
        timeout = 0.5

        async def handle(self):
            await asyncio.gather(self.block())

        async def block(self):
            time.sleep(0.6)

    neighbour, blocks = Neighbour.dispatch(), Blocks.dispatch()
    work("--concurrency=2")
    assert (stored(neighbour).state, stored(blocks).error) == (
        "done",
        "JobTimeoutError: The job timed out after 0.5 s.",
    )


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("habit", ["cancel", "await", "stop"])
def test_a_job_may_clean_up_the_loop_as_a_script_would(app, work, habit):
    class Tidies(Job):
        timeout = 5

        async def handle(self):
            others = asyncio.all_tasks() - {asyncio.current_task()}
            if habit == "stop":
                asyncio.get_running_loop().stop()
            for task in others if habit == "cancel" else ():
                task.cancel()
            await asyncio.gather(asyncio.sleep(0), *(others if habit == "await" else ()))

    for _ in range(3):
        Tidies().dispatch()
    assert work().count("DONE") == 3
