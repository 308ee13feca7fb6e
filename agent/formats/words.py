"""What a graph calls its frames, which are not always functions that call each other."""

from typing import NamedTuple

from agent.recording.facts import BYTES, TASK_EVENTS


class Words(NamedTuple):
    row: str
    above: str
    below: str
    parts: str


_CODE = Words(
    "function",
    "Callers",
    "Callees",
    "Self is in the function itself. Total includes what it calls.",
)
_HEAP = Words(
    "holder", "Holders", "Holds", "Self is the holder itself. Total includes what it holds."
)
_TASKS = Words(
    "function", "Waiters", "Waits for", "Self ends in this frame. Total includes what it waits for."
)


def words_for(event: str) -> Words:
    return _HEAP if event == BYTES else _TASKS if event in TASK_EVENTS else _CODE
