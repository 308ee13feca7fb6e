"""The few words about a run that another tool has room for."""

from agent.profile.model import Profile, Thread
from agent.text import printable


def title(profile: Profile) -> str:
    return printable(", ".join(profile.names)) + _mark(profile)


def track_title(profile: Profile, thread: Thread, event: int) -> str:
    """For one event's samples on one vCPU or thread."""
    event_name = f", {profile.events[event]}" if len(profile.events) > 1 else ""
    return printable(f"{thread.name} {thread.label}{event_name}") + _mark(profile)


def caveats(profile: Profile) -> list[str]:
    filters = [f"Only {words}" for words in profile.filters]
    return [printable(text) for text in (*profile.notes, *filters)]


def _mark(profile: Profile) -> str:
    return " (simulated)" if profile.simulated else ""
