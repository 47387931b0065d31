"""Laravel takes a Unix timestamp where we take seconds from now."""

import time

import pytest

from artisan_py import ArtisanError, Job, Queue


class Report(Job):
    def handle(self):
        pass


class Expiring(Report):
    def retry_until(self):
        return int(time.time()) + 600


@pytest.mark.only("sqlite")
def test_a_timestamp_is_not_read_as_decades(app):
    with pytest.raises(ArtisanError, match="retry_until looks like a Unix timestamp"):
        Expiring.dispatch()
    with pytest.raises(ArtisanError, match="delay looks like a Unix timestamp"):
        Queue.later(time.time() + 5, Report())
    assert Queue.size() == 0
