"""Loaded by every interpreter that a test starts. A short-lived worker spends a quarter of its life on garbage."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
