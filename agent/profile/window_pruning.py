"""Rules out stored windows by their paths, so that a report need not open a week of them."""

from collections.abc import Sequence

from agent.base.units import SECOND
from agent.profile.filters import Filters
from agent.profile.time_range import resolve_range
from agent.recording import window_paths
from agent.recording.outline import outlines

# The longest window that can be configured, and as much again for one that a stall prolonged.
_MAX_WINDOW_LENGTH = 2 * 3600 * SECOND


def prune_windows(files: Sequence[str], filters: Filters) -> list[str]:
    """Those that the filters may need, and enough others to tell which guests and times exist."""
    kept: set[str] = set()
    by_domain: dict[tuple[str, int], list[tuple[int, str]]] = {}
    for file in files:
        info = window_paths.info_at(file)
        if info and info.name is not None:
            by_domain.setdefault((info.name, info.id), []).append((info.started, file))
        else:
            kept.add(file)
    kept.update(end(windows)[1] for windows in by_domain.values() for end in (min, max))
    known = [each for file in kept for each in outlines(file) if filters.wants(each.name, each.id)]
    if not known:
        return list(files)
    first = min(each.started for each in known)
    last = max(each.ended or each.started for each in known)
    start, end = resolve_range(filters.since, filters.until, first, last)
    for domain, windows in by_domain.items():
        if filters.wants(*domain):
            kept.update(f for at, f in windows if start - _MAX_WINDOW_LENGTH < at < end)
    return [file for file in files if file in kept]
