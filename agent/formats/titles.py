"""The titles, thread names and notes that exports carry."""

from collections.abc import Iterable

from agent.base.text import printable
from agent.profile.model import Profile, Thread


def track_title(profile: Profile, name: str, thread: Thread, event: int) -> str:
    """For one event's samples on one vCPU or thread."""
    event_name = f", {profile.events[event]}" if len(profile.events) > 1 else ""
    return printable(f"{name} {thread.label}{event_name}") + _simulated_suffix(profile)


def thread_names(profile: Profile) -> dict[Thread, str]:
    """A thread's own name if it has one, or else that of its process or domain."""
    given = {}
    for run in profile.runs:
        header = run.header
        for number, name in named_threads(run.facts).items():
            given[header.name, header.id, number] = name
    return {t: given.get((t.name, t.id, str(t.number)), t.name) for t in profile.threads}


def named_threads(facts: Iterable[tuple[str, object]]) -> dict[str, str]:
    """Names by thread id, from a recording's facts."""
    tables = (value for kind, value in facts if kind == "threads" and isinstance(value, dict))
    return {str(number): str(name) for table in tables for number, name in table.items()}


def caveats(profile: Profile) -> list[str]:
    filters = [f"Only {words}" for words in profile.applied_filters]
    return [printable(text) for text in (*profile.notes, *filters)]


def _simulated_suffix(profile: Profile) -> str:
    return " (simulated)" if profile.simulated else ""
