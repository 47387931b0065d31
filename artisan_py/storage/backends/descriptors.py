"""Waiting for sockets and pipes."""

import select


def readable(descriptors: list[int], timeout: float) -> bool:
    if not hasattr(select, "poll"):
        return bool(select.select(descriptors, [], [], timeout)[0])
    # `select` refuses descriptors above 1023, which a busy web server has.
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(timeout * 1000))
