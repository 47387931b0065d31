import os
import random
import signal
import time

import pytest

from artisan_py import Queue


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_first_signal_to_every_process_drains(project, probes, workers, number):
    probes.Probe("job", "wait", "write").dispatch()
    probes.Probe("next").dispatch()
    worker = project.start("queue:work")
    child = worker.wait_until(lambda: probes.marks("job"))[0].pid
    os.killpg(worker.pid, number)
    if number == signal.SIGTERM:  # as systemd sends it
        os.kill(child, number)
    worker.wait_for_output("Signal again")
    probes.open_gate()
    assert worker.wait() == 0
    assert (probes.writes(), probes.marks("next"), Queue.size(), workers()) == (["job"], [], 1, [])


def test_a_second_signal_hands_running_jobs_back_at_no_cost(project, probes, stored, workers):
    ids = [probes.Probe("plain", "write", "sleep").dispatch(), probes.AsyncProbe("async", "nap").dispatch()]
    places = [stored(job_id).available_at for job_id in ids]
    worker = project.start("queue:work", "--concurrency=2")
    child = worker.wait_until(lambda: probes.marks("plain-wrote") and probes.marks("async"))[0].pid
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("Signal again")
    worker.signal(signal.SIGINT)
    assert worker.wait() == 0
    for job, place in zip(map(stored, ids), places, strict=True):
        assert (job.state, job.exceptions, job.crashes, job.available_at) == ("ready", 0, 0, place)
    assert worker.stdout.count("handed back RELEASED") == 2
    assert (probes.writes(), workers(), probes.is_alive(child)) == ([], [], False)


def test_signals_at_random_instants_strand_nothing(project, probes, workers, work):
    chance, labels = random.Random(3), [f"{number:03}" for number in range(150)]
    Queue.bulk(probes.Probe(label, "sleep", "write", seconds=0.005) for label in labels)
    for signals in (1, 2):
        worker = project.start("queue:work", "--concurrency=2")
        worker.wait_until(workers)
        for _ in range(signals):
            time.sleep(chance.uniform(0.06, 0.12))
            worker.signal(signal.SIGTERM)
        worker.wait()
        assert probes.execute("SELECT id FROM jobs WHERE worker_id IS NOT NULL OR crashes + exceptions > 0") == []
        assert workers() == []
    work()
    assert probes.writes() == labels


@pytest.mark.only("sqlite")
def test_ctrl_c_in_a_worker_without_a_supervisor_hands_its_job_back(project, probes, stored):
    job_id = probes.Probe("job", "sleep").dispatch()
    worker = project.start_python("""
        import signal
        from artisan_py import Artisan
        signal.signal(signal.SIGINT, signal.default_int_handler)
        Artisan.call("queue:work")
    """)
    worker.wait_until(lambda: probes.marks("job"))
    worker.signal(signal.SIGINT)
    worker.wait()
    assert (stored(job_id).state, stored(job_id).crashes, stored(job_id).exceptions) == ("ready", 0, 0)
