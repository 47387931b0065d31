"""`COUNT`: prints the seconds that booting takes, the library's imports aside, and checks that many listeners hear."""

import sys
import time

from artisan_py import Application, Event

started = time.perf_counter()
Application().boot()
seconds = time.perf_counter() - started

events = [module.Happened for name, module in sys.modules.items() if name.startswith("app.events.event_")]
if (heard := sum(map(Event.has_listeners, events))) != int(sys.argv[1]):
    sys.exit(f"Booting found {heard} listeners, not {sys.argv[1]}.")
print(seconds)
