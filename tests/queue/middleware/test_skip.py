from dataclasses import dataclass

import pytest

from artisan_py import Artisan, Cache, Job, Queue
from artisan_py.queue.middleware.skip import Skip

pytestmark = pytest.mark.usefixtures("app")


async def is_paid():
    return await Cache.aget("paid")


@dataclass
class Remind(Job):
    kind: str
    form: str

    def middleware(self):
        conditions = {"value": Cache.get("paid"), "function": lambda: Cache.get("paid"), "async": is_paid}
        return [getattr(Skip, self.kind)(conditions[self.form])]

    def handle(self):
        Cache.increment(self.kind)


class RemindAsync(Remind):
    async def handle(self):
        await Cache.aincrement(self.kind)


@pytest.mark.parametrize(("paid", "runs"), [("yes", {"when": 0, "unless": 6}), (0, {"when": 6, "unless": 0})])
def test_the_condition_is_judged_when_the_job_is_due(paid, runs):
    Cache.put("paid", not paid)
    for job in [Remind, RemindAsync]:
        Queue.bulk(job(kind, form) for kind in runs for form in ["value", "function", "async"])
    Cache.put("paid", paid)
    Artisan.call("queue:work --stop-when-empty")
    assert {kind: Cache.get(kind, 0) for kind in runs} == runs
    assert Artisan.output().count("SKIPPED") == 6
    assert Queue.size() == 0
