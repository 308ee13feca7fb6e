"""One line for each distinct stack, `root;caller;leaf WEIGHT`, as flamegraph.pl reads them.

A weight is in its event's own unit, so nothing is rounded: nanoseconds, bytes or a count.

The format has no comments, so a simulated run says so in a root frame. So does each event, if
there are several.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import BinaryIO

from agent.base.text import printable
from agent.formats.options import Options
from agent.profile import column_ops
from agent.profile.await_stacks import with_stacks
from agent.profile.model import Profile
from agent.profile.view import View


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    view = options.view(profile)
    _write_view(view, len(view.events()) > 1, stream)


def piece_writer(whole: Profile, stream: BinaryIO, options: Options) -> Callable[[Profile], None]:
    """Writes parts of `whole` below the roots that it has. Readers add up lines that repeat."""
    several_events = len(options.view(whole).events()) > 1
    return lambda piece: _write_view(
        options.view(with_stacks(replace(piece, runs=whole.runs), whole.awaited)),
        several_events,
        stream,
    )


def _write_view(view: View, several_events: bool, stream: BinaryIO) -> None:
    for event in view.events():
        roots = ["[simulated]"] if view.profile.simulated else []
        if several_events:
            roots.append(f"[{view.profile.events[event]}]")
        _write_event(view, event, b"".join(map(_encode, roots)), stream)


def _encode(name: str) -> bytes:
    # flamegraph.pl takes a number after a space at the end of a stack for a second count.
    name = re.sub(r" (?=\d+(\.\d*)?$)", "_", printable(name).rstrip(" ") or "?")
    return name.replace(";", ":").encode() + b";"


def _write_event(view: View, event: int, roots: bytes, stream: BinaryIO) -> None:
    tree, names = view.tree, [_encode(frame.name) for frame in view.frames]
    _, weights = view.own_totals(event)
    keys, depths = tree.keys, tree.depths
    # The line so far, and its length at each depth.
    line, lengths = bytearray(roots), [len(roots)] * (max(depths[: tree.size]) + 1)
    for node in column_ops.preorder(tree)[1:]:
        depth = depths[node]
        line[lengths[depth - 1] :] = names[keys[node]]
        lengths[depth] = len(line)
        if weight := weights[node]:
            stream.write(b"%s %d\n" % (line[:-1], weight))
