"""Runs `JOBS` workflows of `STEPS` steps each, as the environment says."""

import os

from dbos import DBOS
from stamps import stamp

DBOS(config={"name": "bench", "system_database_url": os.environ["DATABASE_URL"], "log_level": "WARNING"})
STEPS = int(os.environ["STEPS"])


@DBOS.step()
def step(number):
    stamp(number)


@DBOS.workflow()
def workflow(first):
    for number in range(first, first + STEPS):
        step(number)


DBOS.launch()
for job in range(int(os.environ["JOBS"])):
    workflow(job * STEPS)
DBOS.destroy()
