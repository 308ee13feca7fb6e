"""Lists waiting tasks as text, a group for each stack."""

from agent.base.text import printable
from agent.formats.text_table import abridged, align, limited
from agent.profile.figures import amount, counted, percent, share
from agent.profile.view import View
from agent.recording.code import NEVER_MOVED, ONLY_GREW
from agent.recording.facts import TASKS

_INNER_FRAMES, _OUTER_FRAMES = 12, 4
_UNSEEN = (
    "A promise that nothing refers to is garbage, so a task that waits for one cannot be seen."
)


def group_lines(view: View, event: int, limit: int | None) -> list[str]:
    """Groups that are marked come first, and then the heaviest."""
    name, weights = view.profile.events[event], view.own_totals(event)[1]
    groups = []
    for node, weight in enumerate(weights):
        if weight:
            frames = [printable(view.frames[each].name) for each in view.tree.path(node)]
            marks = [frame for frame in frames[1:] if frame in (NEVER_MOVED, ONLY_GREW)]
            groups.append((marks, weight, [frame for frame in frames if frame not in marks]))
    groups.sort(key=lambda group: (not group[0], -group[1], group[2]))
    whole = sum(weights)
    shown, rest = limited(len(groups), limit)
    rows = [["Tasks" if name == TASKS else "Waited", "Share", "What for, and who waits"]]
    for marks, weight, (wait, *frames) in groups[:shown]:
        rows.append([amount(weight, name), percent(share(weight, whole)), " ".join([wait, *marks])])
        rows += [["", "", f"  {frame}"] for frame in abridged(frames, _INNER_FRAMES, _OUTER_FRAMES)]
    total = counted(whole, "task") if name == TASKS else f"{amount(whole, name)} of waiting"
    heading = f"{total} in {counted(len(groups), 'group')}"
    return (
        [heading, *align(rows, ">><"), *rest, "", _UNSEEN]
        if groups
        else ["No task waits.", _UNSEEN]
    )
