"""The counters that recordings carry, added up."""

from collections import Counter
from typing import NamedTuple

from agent.base.text import printable
from agent.profile.figures import length_of_time
from agent.profile.model import Profile
from agent.profile.states import states


class CounterFigure(NamedTuple):
    subject: str
    """Such as `vCPU 0`. If several guests were merged, it starts with the guest's name."""
    name: str
    unit: str
    label: str
    """How the value is known, such as measured or estimated."""
    value: int | float


def counters(profile: Profile) -> list[CounterFigure]:
    """The rows of all "counters" facts, added up for each guest. Malformed rows are left out."""
    sums: Counter[tuple[str, ...]] = Counter()
    several_guests = len(profile.names) > 1
    for run in profile.runs:
        guest = f"{run.header.name}, " if several_guests else ""
        tables = (value for kind, value in run.facts if kind == "counters" and type(value) is list)
        for row in (row for table in tables for row in table if isinstance(row, dict)):
            value = row.get("value")
            if isinstance(value, int | float) and abs(value) < 2**80:
                subject, *rest = (str(row.get(name, "")) for name in CounterFigure._fields[:-1])
                sums[guest + subject, *rest] += value  # type: ignore[assignment]
    return [CounterFigure._make((*key, value)) for key, value in sums.items()]


def state_counters(profile: Profile) -> list[CounterFigure]:
    """The times of a timer recording's vCPUs, in the form of counters."""
    figures = []
    for (guest, number), times in states(profile).items():
        subject = f"{guest}, vCPU {number}" if len(profile.names) > 1 else f"vCPU {number}"
        for name, time in times._asdict().items():
            how = "measured" if name == "running" else "sampled"
            label = "simulated" if profile.simulated else how
            figures.append(CounterFigure(subject, name, "ns", label, time))
    return figures


def counter_rows(profile: Profile) -> list[list[str]]:
    """Subject, name, value and label, ready to show."""
    rows = []
    for subject, name, unit, label, value in counters(profile):
        shown = length_of_time(value) if unit == "ns" else f"{round(value, 3):,} {unit}".strip()
        rows.append([printable(text) for text in (subject, name, shown, label)])
    return rows
