"""Numbers as reports print them."""

from datetime import datetime

from agent.base.units import MICROSECOND, MILLISECOND, SECOND
from agent.recording.facts import CPU_TIME


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def percent(fraction: float) -> str:
    """Never rounds to none or all what is not."""
    if 0 < fraction < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= fraction < 1 else f"{fraction:.1%}"


def length_of_time(nanoseconds: float) -> str:
    for unit, size in (("s", SECOND), ("ms", MILLISECOND), ("µs", MICROSECOND)):
        if (value := nanoseconds / size) >= 1:
            return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"
    return f"{nanoseconds:.0f} ns" if nanoseconds else "0 s"


def amount(weight: int, event: str) -> str:
    return length_of_time(weight) if event == CPU_TIME else f"{weight:,}"


def measure(event: str, idle: bool = False) -> str:
    """What the weights of this event's samples count."""
    if event != CPU_TIME:
        return event
    return "CPU and idle time" if idle else "CPU time"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def date(unix_time: int) -> str:
    return f"{datetime.fromtimestamp(unix_time // SECOND).astimezone():%Y-%m-%d %H:%M:%S %Z}"
