"""Chains and batches as a Laravel user writes them."""

import asyncio
import uuid

import flask
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel

from artisan_py import Batch, Bus, DispatchError, Job, PayloadError, Queue
from tests.queue.flows.jobs import Step, counts, seen, steps

pytestmark = pytest.mark.only("sqlite")


class Modelled(BaseModel, Job):
    text: str

    def handle(self):
        seen.append(self.text)


@pytest.mark.parametrize("flow", ["chain", "batch"])
@pytest.mark.parametrize("answer", [True, False])
def test_a_condition_is_a_value_or_a_function(app, flow, answer):
    for condition in (answer, lambda: answer, lambda pending: answer and pending.jobs == steps("a")):
        given = getattr(Bus, flow)(steps("a")).dispatch_if(condition, queue="if")
        assert (given is not None) is answer
        getattr(Bus, flow)(steps("a")).dispatch_unless(condition, queue="unless")
    assert (Queue.size("if"), Queue.size("unless")) == ((3, 0) if answer else (0, 3))


def test_an_async_condition_is_not_taken_for_true(app):
    async def never():
        await asyncio.sleep(0)
        return False

    assert Bus.batch(steps("a")).dispatch_if(never) is None
    assert Queue.size() == 0


def test_none_is_left_out(app, work):
    assert Bus.chain([None]).dispatch() is None
    Bus.chain([None, Step("a"), None, Bus.batch([None])]).dispatch()
    batch = Bus.batch([None, [None], [None, Step("b")], Bus.chain([None, Step("c")])]).dispatch()
    batch.add([None, Step("d")]).add(None)
    work()
    assert (seen, counts(batch)) == ([*"abcd"], (3, 0, 0))


def test_a_job_that_can_be_iterated_is_one_job(app, work):
    Bus.batch([]).dispatch().add(Modelled(text="a"))
    work()
    assert seen == ["a"]


def test_a_fakes_check_reads_the_name(app):
    with Bus.fake() as bus:
        batch = Bus.batch([Step("a"), None]).name("n").progress(Step("progress")).dispatch()
        with pytest.raises(DispatchError, match="is a class"):
            batch.add([Step])
    bus.assert_batched(lambda batch: batch.name == "n" and batch.progress_callbacks == [Step("progress")])
    assert (batch.total_jobs, bus.batched(lambda batch: batch.name != "n")) == (1, [])


def test_a_batch_is_json_in_fastapi_and_flask(app):
    batch, api = Bus.batch(steps("ab")).name("Import").dispatch(), FastAPI()

    @api.get("/plain")
    def plain():
        return batch

    @api.get("/typed")
    def typed() -> Batch:
        return batch

    with flask.Flask(__name__).app_context():
        answers = [flask.jsonify(batch).json, *(TestClient(api).get(path).json() for path in ("/plain", "/typed"))]
    expected = {
        "id": batch.id,
        "name": "Import",
        "total_jobs": 2,
        "progress": 0,
        "skipped_jobs": 0,
        "finished_at": None,
    }
    for answer in answers:
        assert answer.items() >= expected.items() and answer["finished"] is False and answer["created_at"]
        assert answer.keys() == answers[0].keys() and "_home" not in answer


def test_calling_a_batchs_value_shows_the_form(app):
    batch = Bus.batch(steps("a")).dispatch()
    calls = {
        "cancelled": lambda: batch.cancelled(),
        "finished": lambda: batch.finished(),
        "progress": lambda: batch.progress(),
        "has_failures": lambda: batch.has_failures(),
        "processed_jobs": lambda: batch.processed_jobs(),
    }
    for name, call in calls.items():
        with pytest.raises(TypeError, match=f"Write `batch.{name}`"):
            call()
    with pytest.raises(AttributeError, match="snake_case"):
        batch.hasFailures()
    assert batch.cancelled is False
    assert (lambda: (batch.name.upper(), str(batch.progress), batch.cancel().cancelled))() == ("", "0", True)


def test_a_job_cannot_carry_a_batch_that_a_worker_could_not_use(app):
    with pytest.raises(PayloadError, match="text"):
        Step(Bus.batch([]).dispatch()).dispatch()


def test_a_batch_is_named_by_its_id_in_any_form(app):
    Bus.batch([]).dispatch(), Bus.batch([]).dispatch()
    newer, older = Bus.batches()
    for given in (newer, uuid.UUID(newer.id), f" {newer.id.upper()}\n"):
        assert (Bus.find_batch(given), Bus.batches(before=given)) == (newer, [older])
