class BenchmarkError(Exception):
    """A measurement went wrong, so that its figure would mean nothing."""
