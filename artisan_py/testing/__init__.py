"""Helpers for an application's own tests. The fakes come from `Event.fake`, `Queue.fake` and `Bus.fake`."""

from artisan_py.events.fake import EventFake
from artisan_py.queue.bus_fake import BusFake
from artisan_py.queue.fake import QueueFake
from artisan_py.testing.interactions import QueueInteractions, fake_queue_interactions
from artisan_py.testing.isolation import isolated_queue
from artisan_py.testing.working import IsolatedQueue

__all__ = [
    "BusFake",
    "EventFake",
    "IsolatedQueue",
    "QueueFake",
    "QueueInteractions",
    "fake_queue_interactions",
    "isolated_queue",
]
