"""The hardware events that can be asked for, and their codes on each make of CPU."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from agent.base.errors import AgentError

CYCLES, INSTRUCTIONS = "cycles", "instructions"
# Xen takes a counter to have overflowed when its bit 31 is clear.
MAX_PERIOD = 2**31 - 1


class _Kind(NamedTuple):
    intel: int
    amd: int
    """Before Zen, which xenoprof does not drive."""
    perf: int
    """Linux's PERF_COUNT_HW number."""
    default_period: int
    shortest_period: int
    """Keeps the NMIs on a busy CPU to some tens of thousands a second."""


# The default periods are prime, so that they do not fall into step with a loop.
_COMMON, _RARE = (2_000_003, 200_000), (100_003, 10_000)
_KINDS = {
    CYCLES: _Kind(0x003C, 0x0076, 0, *_COMMON),
    INSTRUCTIONS: _Kind(0x00C0, 0x00C0, 1, *_COMMON),
    "cache-misses": _Kind(0x412E, 0x077E, 3, *_RARE),
    "branch-misses": _Kind(0x00C5, 0x00C3, 5, *_RARE),
}
_PERF_TYPE_HARDWARE, _PERF_TYPE_RAW = 0, 4


class Event(NamedTuple):
    name: str
    period: int
    """How many events one overflow sample stands for."""

    def code(self, amd: bool) -> int:
        """The unit mask and event number."""
        if kind := _KINDS.get(self.name):
            return kind.amd if amd else kind.intel
        return int(self.name[1:], 16)

    @property
    def perf_selector(self) -> tuple[int, int]:
        """The type and config for perf_event_open."""
        if kind := _KINDS.get(self.name):
            return _PERF_TYPE_HARDWARE, kind.perf
        return _PERF_TYPE_RAW, self.code(amd=False)


def parse_events(lists: Iterable[str], period: int | None = None) -> tuple[Event, ...]:
    """Each list is names with commas between them, as `--event` takes. Repeats count once."""
    names = [name.strip().lower() for text in lists for name in text.split(",")]
    if period is not None and not names:
        raise AgentError("a period applies only to hardware events. Add one, as in --event cycles")
    return tuple(_event(name, period) for name in dict.fromkeys(names))


def _event(name: str, period: int | None) -> Event:
    if name not in _KINDS and not re.fullmatch("r[0-9a-f]{1,16}", name):
        close = difflib.get_close_matches(name, _KINDS, n=1)
        raise AgentError(
            f"there is no event '{name}'. "
            + (f"Did you mean {close[0]}? " if close else "")
            + f"The events are {', '.join(_KINDS)}, and rUUEE with a unit mask and event in hex"
        )
    # A raw event may be as common as any.
    kind = _KINDS.get(name, _KINDS[CYCLES])
    if period is None:
        return Event(name, kind.default_period)
    if not kind.shortest_period <= period <= MAX_PERIOD:
        raise AgentError(
            f"the period for {name} must be from {kind.shortest_period} to {MAX_PERIOD}: a shorter "
            "one floods every CPU of the host with NMIs, and a longer one does not fit the counter"
        )
    return Event(name, period)
