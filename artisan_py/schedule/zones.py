"""Time zones, as objects that follow clock changes and have the same name on every host."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from artisan_py.errors import ConfigurationError


def checked_zone(zone: str | tzinfo) -> tzinfo:
    if isinstance(zone, tzinfo) and _is_named_offset(zone):
        return zone
    # Only the name counts. A zone of pytz keeps one offset all year, and dateutil's is called by this host's file.
    name = re.sub(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", r"\1", str(zone).strip())
    if name.upper() == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == name.lower():
                return ZoneInfo(known)
        raise ConfigurationError(
            f"[{name}] is not a time zone that this host knows. Name one such as Europe/Paris, "
            "and on a host without zone files run `pip install tzdata`."
        ) from None


def _is_named_offset(zone: tzinfo) -> bool:
    offset, seasons = zone.utcoffset(None), (datetime(2030, month, 1, tzinfo=zone) for month in (1, 7))
    is_fixed = offset is not None and all(moment.utcoffset() == offset for moment in seasons)
    return is_fixed and not re.search(r" at 0x|^tz(file|local)\(", str(zone))
