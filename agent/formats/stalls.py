"""`report --stalls`: the longest stretches in which Lwt's event loop did not turn."""

from typing import Any, BinaryIO

from agent.base.text import printable
from agent.formats import json
from agent.formats.options import Options
from agent.formats.text import frame_label
from agent.formats.text_table import abridged, align, limited, write_lines
from agent.profile import summary
from agent.profile.figures import length_of_time, percent
from agent.profile.model import Profile, Stall
from agent.profile.stalls import Cause, causes, find_stalls
from agent.profile.view import Frame

_DEFAULT_ROWS = 10
_OUTER_FRAMES, _INNER_FRAMES = 4, 12
_NONE = (
    "No stall was seen. One shows only if three samples fall in it, so a higher --freq finds "
    "shorter ones."
)
_NO_LWT = "No stall was seen, and no sample was seen to be in an Lwt callback."


def write_text(profile: Profile, stream: BinaryIO, options: Options) -> None:
    stalls = _longest_first(profile)
    shown, rest = limited(len(stalls), _DEFAULT_ROWS if options.limit is None else options.limit)
    facts = summary.describe(profile, options.verbose)
    lines = align([fact for fact in facts if fact[0] != "Stalls"], "<<")
    rows = [["At", "Length", "In GC", "Task, and its hottest await stack"]]
    first_with: dict[tuple[Frame, ...], str] = {}
    for stall, cause in zip(stalls, causes(profile, stalls[:shown]), strict=False):
        at = f"{max(stall.start - profile.started, 0) / 1e9:,.2f} s"
        target = f"  [{profile.threads[stall.thread].name}]" if len(profile.names) > 1 else ""
        task = (
            frame_label(cause.task, with_line=True) if cause else "[no sample passes the filters]"
        )
        gc = percent(cause.gc_share) if cause else ""
        rows.append([at, length_of_time(stall.length), gc, task + printable(target)])
        if cause:
            earlier = first_with.setdefault(tuple(cause.stack), at)
            stack = _stack_lines(cause.stack) if earlier is at else [f"the same as at {earlier}"]
            rows += [["", "", "", f"  {line}"] for line in stack]
    nothing = _NONE if profile.alternate else _NO_LWT
    write_lines(stream, [*lines, "", *(align(rows, ">>><") + rest if stalls else [nothing])])


def write_json(profile: Profile, stream: BinaryIO, options: Options) -> None:
    stalls = _longest_first(profile)[: options.limit or None]
    rows = [_row(profile, *pair) for pair in zip(stalls, causes(profile, stalls), strict=True)]
    json.dump({"simulated": profile.simulated, "stalls": rows}, stream)


def _longest_first(profile: Profile) -> list[Stall]:
    return sorted(find_stalls(profile), key=lambda stall: -stall.length)


def _stack_lines(stack: list[Frame]) -> list[str]:
    lines = [frame_label(frame, with_line=False) for frame in stack]
    return abridged(lines, _OUTER_FRAMES, _INNER_FRAMES)


def _row(profile: Profile, stall: Stall, cause: Cause | None) -> dict[str, Any]:
    thread = profile.threads[stall.thread]
    return {
        "target": thread.name,
        "thread": thread.number,
        "started_ns": stall.start,
        "duration_ns": stall.length,
        "task": cause and cause.task.name,
        "stack": cause and [frame.name for frame in cause.stack],
        "gc_share": cause and cause.gc_share,
    }
