import time
from concurrent.futures import ThreadPoolExecutor


def wait_until(condition, timeout=30, describe=None):
    """Return the condition's first true result."""
    give_up_at = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > give_up_at:
            raise AssertionError(f"Still false after {timeout} s.\n{describe() if describe else ''}")
        time.sleep(0.01)
    return result


def in_another_thread(function):
    """For what must not share the test's transaction."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()
