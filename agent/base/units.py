"""Times and rates, as users write them. Inside the program, times are in nanoseconds."""

import re

MICROSECOND = 1_000
MILLISECOND = 1_000_000
SECOND = 1_000_000_000

MAX_FREQUENCY = 10_000

_TIME_UNITS = {
    name: size
    for names, size in (
        ("ms", MILLISECOND),
        ("s sec second seconds", SECOND),
        ("m min minute minutes", 60 * SECOND),
        ("h hour hours", 3600 * SECOND),
        ("d day days", 86_400 * SECOND),
    )
    for name in names.split()
}
_LONGEST_DAYS = 36_500


def parse_duration(text: str) -> int:
    """`30`, `30s`, `5m` and the like, in nanoseconds."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", text.strip().lower())
    if match and (unit := _TIME_UNITS.get(match[2] or "s")):
        duration = float(match[1]) * unit
        if MILLISECOND <= duration <= _LONGEST_DAYS * _TIME_UNITS["d"]:
            return round(duration)
    raise ValueError(f"'{text}' is not a length of time. Try 30, 30s, 500ms, 5m, 2h or 7d")


def parse_frequency(text: str) -> int:
    """`999` or `999Hz`."""
    match = re.fullmatch(r"(\d{1,9}) *(hz)?", text.strip().lower())
    if match and 1 <= int(match[1]) <= MAX_FREQUENCY:
        return int(match[1])
    raise ValueError(f"'{text}' is not a whole number from 1 to {MAX_FREQUENCY}. Try 99 or 999")
