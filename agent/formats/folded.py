"""One line for each distinct stack, `root;caller;leaf COUNT`, as flamegraph.pl reads them.

The format has no comments, so a simulated run says so in a root frame. So does each event, if
there are several.
"""

import re
from typing import BinaryIO

from agent.base.text import printable
from agent.formats.options import Options
from agent.profile import column_ops
from agent.profile.model import Profile
from agent.profile.view import View


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    view = options.view(profile)
    events = view.events()
    for event in events:
        roots = ["[simulated]"] if profile.simulated else []
        if len(events) > 1:
            roots.append(f"[{profile.events[event]}]")
        _write_event(view, event, b"".join(map(_encode, roots)), stream)


def _encode(name: str) -> bytes:
    # flamegraph.pl takes a number after a space at the end of a stack for a second count.
    name = re.sub(r" (?=\d+(\.\d*)?$)", "_", printable(name).rstrip(" ") or "?")
    return name.replace(";", ":").encode() + b";"


def _write_event(view: View, event: int, roots: bytes, stream: BinaryIO) -> None:
    tree, names = view.tree, [_encode(frame.name) for frame in view.frames]
    counts, _ = view.own_totals(event)
    keys, depths = tree.keys, tree.depths
    # The line so far, and its length at each depth.
    line, lengths = bytearray(roots), [len(roots)] * (max(depths[: tree.size]) + 1)
    for node in column_ops.preorder(tree)[1:]:
        depth = depths[node]
        line[lengths[depth - 1] :] = names[keys[node]]
        lengths[depth] = len(line)
        if count := counts[node]:
            stream.write(b"%s %d\n" % (line[:-1], count))
