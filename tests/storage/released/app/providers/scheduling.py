from functools import partial

from app.jobs.work import Say, said

from artisan_py import Schedule, ServiceProvider


def tidy():
    said.append("tidied")


async def sweep():
    said.append("swept")


def purge(what):
    said.append(f"purged {what}")


class Scheduling(ServiceProvider):
    def boot(self):
        Schedule.call(tidy).every_minute().timezone("Europe/Paris")
        Schedule.call(sweep).name("sweep")
        Schedule.call(partial(purge, "drafts"))
        Schedule.command("queue:prune-batches --hours=9000", queue="commands")
        Schedule.job(Say("tick"))
        Schedule.job(Say("tock"))
