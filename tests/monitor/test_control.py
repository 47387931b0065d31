import os
import pty
import signal
import subprocess
from dataclasses import dataclass

import pytest
from sqlalchemy import update

from artisan_py import ArtisanError, Bus, Event, Job, Queue, ShouldBeEncrypted
from artisan_py.queue.encryption import generate_key
from artisan_py.queue.lifecycle import QueueBusy
from tests.support.projects import CLI

HOLDER = """
    import pathlib, time
    from artisan_py import Job, WithoutOverlapping

    class Hold(Job):
        def middleware(self):
            return [WithoutOverlapping("product:7").shared()]

        def handle(self):
            self.progress(1, 4, "holding")
            while not pathlib.Path("go").exists():
                time.sleep(0.01)
"""


@dataclass
class Say(Job):
    text: str = "hello"

    keep_result = 60

    def handle(self):
        if self.text == "fail":
            raise KeyError("lost")
        return self.text.upper()


class Whisper(Say, ShouldBeEncrypted):
    pass


@pytest.mark.usefixtures("app")
def test_clear_asks_first_and_takes_only_the_queues_named(artisan):
    for queue in ("default", "a", "b", "b"):
        Say().dispatch(queue=queue)
    with pytest.raises(ArtisanError, match=r"Delete 1 job from the \[default\] queue\?.*--force"):
        artisan("queue:clear")
    assert "Cleared 3 jobs from the [a, b] queues." in artisan("queue:clear database --queue='a, b' --force")
    assert Queue.size("*") == Queue.size() == 1


@pytest.mark.usefixtures("app")
@pytest.mark.parametrize("name", ["mail", "database:mail"])
def test_a_paused_queue_keeps_its_jobs_until_it_is_resumed(artisan, work, name):
    Say().dispatch(queue="mail")
    Say().dispatch()
    assert "[mail] queue has been paused" in artisan(f"queue:pause {name}")
    work()
    assert Queue.size("*") == Queue.size("mail") == 1
    assert "was not paused" in artisan("queue:resume mial")
    artisan(f"queue:resume {name}")
    work()
    assert Queue.size("*") == 0


@pytest.mark.usefixtures("app")
def test_one_queue_is_not_said_to_be_resumed_while_all_are_paused(artisan):
    with pytest.raises(ArtisanError, match="--all"):
        artisan("queue:pause")
    artisan("queue:pause --all")
    with pytest.raises(ArtisanError, match="queue:resume --all"):
        artisan("queue:resume mail")
    artisan("queue:resume --all")
    assert not Queue.is_paused("mail")


@pytest.mark.usefixtures("app")
def test_monitor_fires_queue_busy_from_the_given_size(artisan):
    heard = []
    Event.listen(QueueBusy, heard.append)
    Say().dispatch()
    Say().dispatch(queue="mail")
    Say().dispatch(queue="mail", delay=60)
    rows = artisan("queue:monitor mail,default,empty --max=2 --json")
    assert [(row["queue"], row["ready"], row["delayed"], row["status"]) for row in rows] == [
        ("default", 1, 0, "OK"),
        ("empty", 0, 0, "OK"),
        ("mail", 1, 1, "ALERT"),
    ]
    assert heard == [QueueBusy("mail", 2)]
    assert "[2] OK" in artisan("queue:monitor")


@pytest.mark.usefixtures("app")
def test_show_follows_a_job_to_its_end(artisan, work):
    done, failing = Say.dispatch(), Say.dispatch("fail")
    assert artisan(f"queue:show {done} --json")["payload"] == {"text": "hello"}
    work()
    assert artisan(f"queue:show {done} --json")["result"] == "HELLO"
    said = artisan(f"queue:show {failing}")
    assert all(text in said for text in ('"text": "fail"', 'raise KeyError("lost")', "Attempts", "failed"))


def test_show_keeps_an_encrypted_payload_and_result_to_itself(boot, artisan, work):
    boot(app_key=generate_key())
    job_id = Whisper.dispatch("secret")
    for _ in ("queued", "done"):
        sheet = artisan(f"queue:show {job_id} --json")
        assert (sheet["encrypted"], sheet["payload"], sheet["result"]) == (True, None, None)
        assert "encrypted" in artisan(f"queue:show {job_id}")
        work()


def test_show_reads_a_corrupt_row(app, sql, artisan):
    job_id = Say.dispatch()
    sql(update(app.database.tables.jobs).values(payload="{torn", options="{also", guards="?"))
    assert "{torn" in artisan(f"queue:show {job_id}")


@pytest.mark.usefixtures("app")
@pytest.mark.parametrize("command", ["queue:show", "queue:cancel", "queue:forget"])
def test_an_unknown_id_is_an_error(artisan, command):
    for job_id in (0, 99, 2**70):
        with pytest.raises(ArtisanError, match=str(job_id)):
            artisan(f"{command} {job_id}")


@pytest.mark.usefixtures("app")
def test_a_cancelled_job_can_be_retried(artisan, work):
    job_id = Say().dispatch(delay=600)
    assert "has been cancelled" in artisan(f"queue:cancel {job_id}")
    assert Queue.find(job_id).state == "cancelled"
    artisan(f"queue:retry {job_id}")
    work()
    assert Queue.find(job_id).result == "HELLO"


@pytest.mark.usefixtures("app")
def test_a_batch_is_cancelled_and_an_unknown_id_cancels_none(artisan, work):
    finished = Bus.batch([Say()]).dispatch()
    work()
    first, other = (Bus.batch([Say(), Say()]).dispatch() for _ in range(2))
    with pytest.raises(ArtisanError, match=r"ID \[nope\]"):
        artisan(f"queue:cancel-batch {first.id} nope")
    assert not first.fresh().cancelled
    said = artisan(f"queue:cancel-batch {first.id.upper()},{finished.id}")
    assert f"[{first.id}] has been cancelled" in said and f"[{finished.id}] has already finished" in said
    assert "already cancelled" in artisan(f"queue:cancel-batch {first.id}")
    assert [batch.fresh().cancelled for batch in (first, other, finished)] == [True, False, False]
    assert work().count("DONE") == 2


def test_a_running_worker_is_seen_and_steered(project, app, artisan):
    project.write("app/jobs/hold.py", HOLDER)
    from app.jobs.hold import Hold

    assert "No job holds a key." in artisan("queue:locks")
    first, second, third = Hold.dispatch(), Hold.dispatch(), Hold.dispatch()
    Hold().dispatch(delay=600)
    worker = project.start("queue:work", "--concurrency=2")
    worker.wait_until(lambda: Queue.find(first).progress and Queue.find(third).state == "waiting")
    [key] = artisan("queue:locks --json")
    assert (key["key"], key["holders"][0]["job_id"], key["waiting"]) == ("product:7", first, 2)
    assert f"held by Hold (job {first})" in artisan("queue:locks")
    assert "1 of 4 holding" in artisan(f"queue:show {first}")
    assert f"held by job {first}" in artisan(f"queue:show {third}")

    assert "told to stop" in artisan(f"queue:cancel {first}")
    worker.wait_until(lambda: Queue.find(first).state == "cancelled" and Queue.find(second).progress)
    artisan("queue:restart")
    assert [one["trouble"] for one in artisan("queue:health --json", code=1)["workers"]] == ["stopping"]
    project.write("go", "")
    assert worker.wait() == 0
    assert Queue.find(second).state == "done"


def test_health_needs_a_worker_that_matches_and_is_alive(project, app, artisan, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", project.environment["TMPDIR"])
    with pytest.raises(ArtisanError, match="No worker is taking jobs"):
        artisan("queue:health")
    worker = project.start("queue:work", "--queue=mail,default", "--name=post", QUEUE_LEASE=3)

    def troubles():
        return [one.trouble for one in app.monitor.workers()]

    worker.wait_until(lambda: troubles() == [None])
    assert "1 worker is taking jobs" in artisan("queue:health --queue=mail --name=post --local")
    assert artisan("queue:health --queue=mail,video --json", code=1)["unserved"] == ["video"]
    with pytest.raises(ArtisanError, match=r"No worker named \[other\]"):
        artisan("queue:health --name=other")
    with monkeypatch.context() as elsewhere, pytest.raises(ArtisanError, match="on this host"):
        elsewhere.setattr("socket.gethostname", lambda: "another-host")
        artisan("queue:health --local")

    worker.signal(signal.SIGSTOP)
    worker.wait_until(lambda: "silent" in str(troubles()))
    artisan("queue:health --json", code=1)
    for pid in [*worker.children(), worker.pid]:
        os.kill(pid, signal.SIGKILL)
    worker.wait_until(lambda: troubles() == ["dead"])


@pytest.mark.only("sqlite")
def test_the_commands_work_while_the_projects_code_is_broken(project, add_failed):
    add_failed([1, 2, 3])
    project.write("app/providers/broken.py", "raise RuntimeError('broken')")
    commands = ["failed", "show 1", "retry 1", "cancel 1", "forget 2", "prune-failed", "flush --force", "locks"]
    commands += ["pause default", "resume default", "monitor", "clear --force", "restart"]
    result = project.python(f"""
        from artisan_py.console.main import run
        print([run(f"queue:{{line}}".split()) for line in {[*commands, "health", "show 2"]}])
    """)
    assert result.stdout.splitlines()[-1] == str([0] * len(commands) + [1, 1])
    warnings = [line for line in result.stderr.splitlines() if "broken" in line]
    assert len(warnings) == 2 and all("No listener will hear of this" in line for line in warnings)


@pytest.mark.only("sqlite")
def test_the_commands_that_change_jobs_boot_the_project(project, add_failed):
    add_failed([1, 2], batch_id="abc")
    project.write("app/providers/loud.py", "print('booted')")
    for line in ("queue:retry 1", "queue:cancel 1", "queue:retry-batch abc"):
        result = project.python(f"from artisan_py.console.main import run; assert run({line.split()}) == 0")
        assert (result.returncode, result.stdout.count("booted")) == (0, 1), result.stderr


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(("answer", "code", "left"), [(b"n\n", 1, 1), (b"Y\n", 0, 0)])
def test_forget_asks_at_a_terminal(project, failed, add_failed, answer, code, left):
    add_failed([1])
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        keys.write(answer)
        command = [*CLI, "queue:forget", "1"]
        result = subprocess.run(command, stdin=stdin, cwd=project.root, env=project.environment, capture_output=True)
    assert (result.returncode, len(failed())) == (code, left)
