import asyncio
import time
from decimal import Decimal

import pytest

from artisan_py.cache.rate_limiter import Limit
from artisan_py.errors import ArtisanError, ConfigurationError, LockTimeoutError


def admitted(limiter, name, subjects):
    return [limiter.attempt(name, subject) == 0 for subject in subjects]


def test_a_full_limit_says_how_long_its_window_lasts(limiter):
    limiter.define("mail", lambda _: [Limit.per_minute(2), Limit.per_hour(2), Limit.per_day(3)])
    assert admitted(limiter, "mail", "ab") == [True, True]
    assert 3500 < limiter.attempt("mail") <= 3600


def test_a_new_window_has_the_whole_allowance(limiter, eventually):
    limiter.define("mail", lambda _: Limit.per_second(2, seconds=0.5))
    eventually(lambda: limiter.attempt("mail") > 0)
    eventually(lambda: limiter.attempt("mail") == 0)
    assert admitted(limiter, "mail", "ab") == [True, False]


def test_limits_are_charged_together_or_not_at_all(limiter):
    limiter.define("mail", lambda tenant: [Limit.per_minute(10), Limit.per_minute(1).by(tenant)])
    assert admitted(limiter, "mail", "A" * 50 + "B") == [True] + [False] * 49 + [True]
    assert admitted(limiter, "mail", "CDEFGHIJK") == [True] * 8 + [False]


def test_limits_are_exact_across_processes_and_never_deadlock(cache, limiter, in_eight_processes):
    in_eight_processes("""
        limits = [Limit.per_hour(100).by("narrow"), Limit.per_hour(110).by("wide")]
        limiter.define("mail", lambda _: limits[::-1] if index % 2 else limits)
        cache.increment("admitted", sum(limiter.attempt("mail") == 0 for _ in range(40)))
    """)
    assert cache.get("admitted") == 100
    limiter.define("mail", lambda _: Limit.per_hour(110).by("wide"))
    assert sum(admitted(limiter, "mail", range(20))) == 10


def test_limiters_and_keys_count_apart(limiter):
    keys = [1, None, "a\0", "x" * 10_000, ("a", "b"), "a:b", ("a:b", "")]
    for name in ["mail", "sms"]:
        limiter.define(name, lambda key: Limit.per_minute(1).by(key))
        assert admitted(limiter, name, keys * 2) == [True] * len(keys) + [False] * len(keys)


def test_equal_numbers_are_one_key(limiter):
    limiter.define("mail", lambda key: Limit.per_minute(1).by(key))
    assert admitted(limiter, "mail", [7, "7", 7.0, Decimal("7.0")]) == [True, False, False, False]
    assert admitted(limiter, "mail", [Decimal("1.50"), 1.5]) == [True, False]


def test_two_limits_on_one_counter_charge_it_once(limiter):
    limiter.define("mail", lambda _: [Limit.per_minute(5), Limit.per_minute(2)])
    assert admitted(limiter, "mail", "abc") == [True, True, False]


def test_a_limiter_may_return_no_limit(limiter):
    limiter.define("mail", lambda nothing: nothing)
    assert admitted(limiter, "mail", [None, [], Limit.none()]) == [True] * 3
    with pytest.raises(ConfigurationError, match="'mail' must return a Limit"):
        limiter.attempt("mail", 60)


def test_a_misspelt_limiter_is_an_error(limiter):
    limiter.define("mail", lambda _: None)
    with pytest.raises(ConfigurationError, match=r"no rate limiter named 'mial'\. Did you mean 'mail'"):
        limiter.attempt("mial")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Limit.per_minute(0), "above 0"),
        (lambda: Limit.per_minute("60"), "whole number"),
        (lambda: Limit.per_minute(1, "5"), "minutes must be a number"),
        (lambda: Limit.per_second(1, 0), "longer than 0"),
        (lambda: Limit.per_day(1, -1), "negative"),
        (lambda: Limit.per_minute(1).by(object()), "pass its id"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(make, message):
    with pytest.raises(ArtisanError, match=message):
        make()


def test_a_throttle_waits_for_the_next_window(limiter):
    started = time.monotonic()
    for _ in range(3):
        with limiter.throttle("api", allow=1, every=0.1, wait=20):
            pass
    assert time.monotonic() - started >= 0.19


def test_a_throttle_does_not_begin_a_hopeless_wait(limiter):
    throttle = limiter.throttle("api", allow=1, every=7200, wait=3600)
    with throttle, pytest.raises(LockTimeoutError, match="'api' allows 1 every 7200 s"), throttle:
        pass


def test_the_loop_goes_on_while_a_throttle_waits(limiter):
    async def enter():
        async with limiter.throttle("api", allow=1, every=3600, wait=7200):
            pass

    async def main():
        await enter()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(enter(), 0.1)

    asyncio.run(main())


def test_hits_are_counted_on_a_list_and_given_back_only_to_their_own_window(store, database):
    overall, limits = Limit.per_hour(3).window("all"), store.limits
    wanted = [[overall, Limit.per_minute(2).by(tenant).window("each")] for tenant in "AAABB"]
    waits = database.write(lambda connection: limits.charge_each(connection, wanted))
    assert [(wait > 0, wait > 60.001) for wait in waits] == [(0, 0), (0, 0), (1, 0), (0, 0), (1, 1)]
    limits.refund([overall], age=600)
    assert limits.available_in([overall]) > 0
    limits.refund([overall], age=-0.002)
    assert [bool(limits.charge(wanted[-1])) for _ in range(2)] == [False, True]
