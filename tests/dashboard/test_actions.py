"""A button says beforehand how many jobs it touches, and touches only those."""

import pytest

from artisan_py import Bus, Queue

GROUP = {"name": "app.jobs.samples:Broken", "exception": "ValueError"}


def test_a_batch_that_stopped_shows_true_counts_and_why_and_can_be_retried(visitor, jobs, work, project):
    members = [*[jobs.Note()] * 11, jobs.Broken(), *[jobs.Note()] * 186, [jobs.Note(), jobs.Note()]]
    batch = Bus.batch(members).name("Photos").dispatch()
    work()
    assert f"Photos {batch.id} cancelled 11 of 200 0 1 188 " in visitor.read("/batches")
    page = visitor.read(f"/batches/{batch.id}")
    assert "because Broken failed with ValueError. Its jobs that had not started are skipped. See job 12" in page
    assert "Jobs 200 Done 11 Failed 1 Skipped 188 Pending 0 Failed jobs Broken #12 ValueError: out of paper" in page
    project.write("app/jobs/mended", "")
    question, agree = visitor.ask("retry_batch", batch=batch.id)
    assert (
        "1 failed job will run again. 187 skipped jobs will run. 1 later link will follow. Back Retry 189 jobs"
        in question
    )
    assert "Queued 189 jobs again." in agree()
    work()
    assert "Photos finished Jobs 200 Done 200 Failed 0 Skipped 0" in visitor.read(f"/batches/{batch.id}")


def test_cancelling_a_batch_counts_its_jobs_and_the_links_behind_it(visitor, jobs, work):
    Bus.chain([Bus.batch([jobs.Note()] * 5), jobs.Note(), Bus.batch([jobs.Note()] * 2)]).dispatch()
    [batch] = Bus.batches()
    assert "in progress 0 of 5 5 0 0" in visitor.read("/batches")
    question, agree = visitor.ask("cancel_batch", batch=batch.id)
    assert "This skips 5 jobs" in question
    assert "3 later links will not run. Back Cancel 8 jobs" in question
    assert "Cancelled the batch." in agree()
    work()
    page = visitor.read(f"/batches/{batch.id}")
    assert "because an operator or its own code asked for it" in page
    assert "Done 0 Failed 0 Skipped 5" in page
    assert "nothing left to do" in visitor.ask("cancel_batch", batch=batch.id)[0]


@pytest.mark.parametrize(("allows_failures", "touched"), [(False, 6), (True, 1)])
def test_cancelling_a_member_counts_the_others_that_go_with_it(visitor, jobs, work, allows_failures, touched):
    batch = Bus.batch([jobs.Note()] * 6).allow_failures(allows_failures).dispatch()
    question, agree = visitor.ask("cancel", job=2)
    assert f"Back Cancel {touched} job" in question
    assert "It can be retried for 2 d." in question
    assert ("Its batch is cancelled with it, which skips 5 other jobs." in question) is not allows_failures
    agree()
    work()
    assert f"Done {6 - touched} Failed 0 Cancelled 1 Skipped {touched - 1} " in visitor.read(f"/batches/{batch.id}")


def test_cancelling_and_retrying_a_job_counts_those_that_it_has_gathered(app, visitor, jobs, work):
    job_id = jobs.Gathering(1).dispatch()
    work()
    assert Queue.size() == 5
    question, agree = visitor.ask("cancel", job=job_id)
    assert "It takes 4 gathered jobs along. Back Cancel 5 jobs" in question
    agree()
    assert Queue.size() == 0
    question, agree = visitor.ask("retry", job=job_id)
    assert "4 gathered jobs will run again too. Back Retry 5 jobs" in question
    agree()
    work()
    assert Queue.size() == 5


def test_a_button_that_would_touch_more_than_it_said_changes_nothing(visitor, jobs):
    batch = Bus.batch([jobs.Note()] * 2).dispatch()
    _, agree = visitor.ask("cancel", job=1)
    batch.add([jobs.Note()])
    assert "Nothing was changed: by now this would touch 3 jobs." in agree()
    assert Queue.find(1).state == "ready"


def test_forgetting_a_link_counts_the_links_behind_it(visitor, jobs, work):
    Bus.chain([jobs.Broken(), jobs.Note(), jobs.Note()]).dispatch()
    work()
    question, agree = visitor.ask("forget", job=1)
    assert "It also deletes 2 later links, which can then never run. Back Forget 3 jobs" in question
    assert visitor.read("/jobs").count("default linked") == 2
    assert "Forgot 1 job and 2 later links." in agree()
    assert "No jobs" in visitor.read("/jobs")


@pytest.mark.parametrize(("action", "notice"), [("forget", "Forgot 2 jobs."), ("retry", "Queued 2 jobs again.")])
def test_a_group_s_button_spares_the_jobs_that_failed_after_it_asked(visitor, jobs, work, action, notice):
    Queue.bulk([jobs.Broken()] * 2)
    work()
    question, agree = visitor.ask(action, **GROUP)
    assert f"{action.capitalize()} 2 jobs" in question
    later = jobs.Broken().dispatch()
    work()
    assert notice in agree()
    assert Queue.find(later).state == "failed"


def test_cancel_stops_a_running_job_which_keeps_its_attempt_and_is_no_error(app, visitor, jobs, project):
    job_id = jobs.Import().dispatch()
    worker = project.start("queue:work")
    worker.wait_until(lambda: Queue.find(job_id).progress)
    question, agree = visitor.ask("cancel", job=job_id)
    assert "It is stopped" in question
    assert "Asked its worker to stop" in agree()
    worker.wait_until(lambda: Queue.find(job_id).state == "cancelled")
    assert "Attempts cancelled started" in visitor.read(f"/jobs/{job_id}")
    totals = worker.wait_until(app.monitor.queues.totals)
    assert {outcome: sums.runs for (*_, outcome), sums in totals.items()} == {"CANCELLED": 1}
