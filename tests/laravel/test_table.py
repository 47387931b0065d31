"""The table of Laravel's names stays true to what exists."""

import re

import pytest

import artisan_py
from artisan_py import laravel
from artisan_py.cache.cache import Cache
from artisan_py.cache.lock import Lock
from artisan_py.cache.rate_limiter import RateLimiter, Throttle
from artisan_py.console.catalog import built_in_commands, find_built_in
from artisan_py.laravel.names import NAMES
from artisan_py.orm.sessions import Sessions
from artisan_py.queue.flows.bus import Bus
from artisan_py.queue.job_id import JobId
from artisan_py.queue.manager import QueueManager
from artisan_py.schedule.schedule import Schedule
from artisan_py.schedule.task import Task
from artisan_py.testing import BusFake, EventFake, QueueFake

INTERNAL = (Bus, Cache, JobId, Lock, QueueFake, QueueManager, RateLimiter, Schedule, Sessions, Task, Throttle)
INTERNAL += (BusFake, EventFake)
CLASSES = {name: getattr(artisan_py, name) for name in artisan_py.__all__} | {cls.__name__: cls for cls in INTERNAL}
FACADES = {"Queue": QueueManager, "Event": artisan_py.Dispatcher, "DB": Sessions}
PLACES = sorted({place for places in NAMES if not places.startswith("class ") for place in places.split()})


@pytest.mark.parametrize("place", [place for place in PLACES if place[0].isupper() and "(" not in place])
def test_no_attribute_in_it_exists(place):
    # `delay` is an option, whose default refuses to be called.
    assert [name for name in laravel.spellings(place) - {"delay"} if hasattr(CLASSES[place], name)] == []


@pytest.mark.parametrize("place", [place for place in PLACES if place.endswith("()")])
def test_each_keyword_in_it_gets_its_answer(place):
    for name in laravel.spellings(place):
        with pytest.raises(TypeError, match=re.escape(laravel.advice(place, name))):
            eval(place.replace("()", f"({name}=1)"), dict(CLASSES))


def test_no_hook_or_option_in_it_exists():
    assert [name for name in laravel.spellings("class ShouldQueue") if hasattr(artisan_py.Job, name)] == []


def test_no_import_command_or_flag_in_it_exists():
    assert [name for name in artisan_py.__all__ if laravel.advice("import", name) and name != "Event"] == []
    assert [command.name for command in built_in_commands() if laravel.advice("command", command.name)] == []
    for place in PLACES:
        if place[0].islower() and place not in ("command", "dispatch", "event", "flag", "import", "variable"):
            flags = {flag for parameter in find_built_in(place).parser().params for flag in parameter.opts}
            assert flags.isdisjoint(laravel.spellings(place) | laravel.spellings("flag"))


def test_the_members_that_it_recommends_exist():
    advice = " ".join(instead for section in NAMES.values() for instead in section.values())
    named = set(re.findall(r"\b(Queue|Bus|Event|Cache|DB|Context|RateLimiter|Schedule|Limit)\.(\w+)", advice))
    assert len(named) > 20
    assert [pair for pair in named if not hasattr((CLASSES | FACADES)[pair[0]], pair[1])] == []
