"""How much of a profiled heap is live, not yet collected and free."""

from collections import Counter

from agent.profile.figures import size
from agent.profile.model import Profile

_SIZES = (
    *("major_heap", "live", "uncollected", "free"),
    *("minor_heap", "minor_live", "outside_live", "outside_uncollected"),
)


def heap_sizes(profile: Profile) -> dict[str, int]:
    """The bytes in all "heap" facts, added up. It is empty for any other kind of profile."""
    sums: Counter[str] = Counter()
    for fact in profile.facts("heap"):
        for name in _SIZES if isinstance(fact, dict) else ():
            value = fact.get(name)
            sums[name] += value if isinstance(value, int) and 0 <= value < 2**64 else 0
    return dict(sums)


def heap_lines(profile: Profile) -> list[tuple[str, str]]:
    sizes = {name: size(value) for name, value in heap_sizes(profile).items()}
    lines = {
        "Major heap": "{major_heap}: {live} live, {uncollected} not yet collected, {free} free",
        "Minor heap": "{minor_heap}: {minor_live} live",
        "Outside": "{outside_live} live and {outside_uncollected} not yet collected",
    }
    return [(label, line.format_map(sizes)) for label, line in lines.items() if sizes]
