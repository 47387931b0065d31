import json

import pytest

from artisan_py import Artisan, ShouldQueue


class Paid:
    pass


class Overpaid(Paid):
    pass


class Reminder(ShouldQueue):
    queue = "reminders"

    def handle(self, event: Paid): ...


def refund(event: Overpaid): ...


@pytest.fixture
def listed(events):
    events.listen(Reminder)
    events.listen(refund)

    def listed(options=""):
        assert Artisan.call(f"event:list {options}") == 0
        return Artisan.output().replace(f"{__name__}.", "")

    return listed


def test_it_shows_call_order_and_queues(listed):
    assert [line.strip(" .") for line in listed().strip().splitlines()] == [
        "Overpaid",
        "⇂ Reminder (queued on reminders)",
        "⇂ refund",
        "Paid",
        "⇂ Reminder (queued on reminders)",
    ]


def test_it_filters_and_prints_json(listed):
    assert json.loads(listed("--event overpaid --json")) == [
        {
            "event": "Overpaid",
            "listeners": [
                {"name": "Reminder", "queued": True, "queue": "reminders", "after_commit": False},
                {"name": "refund", "queued": False, "queue": None, "after_commit": False},
            ],
        }
    ]
    assert "No event matching [gone]" in listed("--event gone")


def test_names_stay_text_in_a_flowchart(listed, events):
    events.listen('x"]\n<b>`_y_`#', refund)
    assert listed("--event <b> --mermaid").splitlines()[:2] == [
        "flowchart LR",
        '    event0(["x#34;#93;#10;#60;b#62;#96;#95;y#95;#96;#35;"])',
    ]
    assert 'event0 -.->|"call 1, queue reminders"| listener0' in listed("--event overpaid --mermaid")
