import os

from stamps import stamp_next

from artisan_py import Event, JobProcessed, Limit, RateLimiter, ServiceProvider


def hear(event: JobProcessed) -> None:
    stamp_next()


class Provider(ServiceProvider):
    def boot(self) -> None:
        RateLimiter.define("roomy", lambda job: Limit.per_second(10_000_000))
        RateLimiter.define("slow", lambda job: Limit.per_second(50))
        if "HEARS_JOBS" in os.environ:
            Event.listen(hear)
