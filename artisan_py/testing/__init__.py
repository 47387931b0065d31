"""Helpers for an application's own tests. The fakes come from `Event.fake`, `Queue.fake` and `Bus.fake`."""

from artisan_py.testing.fakes.bus import BusFake
from artisan_py.testing.fakes.events import EventFake
from artisan_py.testing.fakes.queue import QueueFake
from artisan_py.testing.interactions import QueueInteractions, fake_queue_interactions
from artisan_py.testing.isolated_queue import IsolatedQueue
from artisan_py.testing.isolation import isolated_queue

__all__ = [
    "BusFake",
    "EventFake",
    "IsolatedQueue",
    "QueueFake",
    "QueueInteractions",
    "fake_queue_interactions",
    "isolated_queue",
]
