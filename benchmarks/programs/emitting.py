"""`LIBRARY COUNT`: prints the microseconds that one event takes to reach ten function listeners."""

import sys
import timeit
from dataclasses import dataclass

LISTENERS = 10


@dataclass(slots=True)
class Pinged:
    heard: int = 0


def new_listener():
    def hear(event):
        event.heard += 1

    return hear


library, count = sys.argv[1], int(sys.argv[2])
event, listeners = Pinged(), [new_listener() for _ in range(LISTENERS)]
if library == "artisan-py":
    from artisan_py import Event

    for listener in listeners:
        Event.listen(Pinged, listener)
    statement = "Event.dispatch(event)"
elif library == "pyee":
    from pyee import EventEmitter

    emitter = EventEmitter()
    for listener in listeners:
        emitter.on("pinged", listener)
    statement = "emitter.emit('pinged', event)"
else:
    from blinker import Signal

    signal = Signal()
    for listener in listeners:
        signal.connect(listener, weak=False)
    statement = "signal.send(event)"

timer = timeit.Timer(statement, globals=globals())
timer.timeit(1)
seconds = timer.timeit(count)
if event.heard != (count + 1) * LISTENERS:
    sys.exit(f"The listeners were called {event.heard} times, not {(count + 1) * LISTENERS}.")
print(seconds / count * 1e6)
