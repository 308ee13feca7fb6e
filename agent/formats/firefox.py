"""The Firefox Profiler's processed format.

The profiler upgrades old versions of this format as it loads them. Its simpler Gecko format has no
sample weights, and would take names apart at brackets and colons.
"""

import json
from typing import Any, BinaryIO

from agent import __version__
from agent.base.text import printable
from agent.base.units import MILLISECOND
from agent.formats.options import Options
from agent.formats.titles import caveats
from agent.formats.tracks import Track, tracks
from agent.profile.model import Profile
from agent.profile.numbering import Numbering
from agent.profile.summary import title
from agent.profile.view import IDLE, Frame, View

_PROCESSED_VERSION, _GECKO_VERSION = 48, 29
_LIBRARY = 1
# By `Frame.kind`. The first is for all other frames, and the profiler wants it grey.
_CATEGORIES = {
    "": ("Other", "grey"),
    IDLE: ("Idle", "transparent"),
    "ocaml": ("OCaml", "yellow"),
    "native": ("Native", "blue"),
    "gc": ("GC", "orange"),
    "lwt": ("Lwt", "green"),
    "xen": ("Xen", "purple"),
}
_CATEGORY_NUMBERS = {kind: number for number, kind in enumerate(_CATEGORIES)}

_Json = dict[str, Any]


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    view = options.view(profile)
    threads = [_thread(view, track, index) for index, track in enumerate(tracks(view))]
    document = {"meta": _meta(profile, len(threads)), "libs": [], "threads": threads}
    stream.write(json.dumps(document, separators=(",", ":")).encode() + b"\n")


def _meta(profile: Profile, thread_count: int) -> _Json:
    header = profile.header
    facts = [("Host", header.host), ("Xen", header.xen_version), ("unikprof", __version__)]
    facts += [("Note", text) for text in caveats(profile)]
    entries = [
        {"label": label, "format": "string", "value": printable(value)}
        for label, value in facts
        if value
    ]
    return {
        "version": _GECKO_VERSION,
        "preprocessedProfileVersion": _PROCESSED_VERSION,
        "product": title(profile),
        "arguments": printable(" ".join(header.command_line)),
        "startTime": profile.started / MILLISECOND,
        "interval": 1000 / max(header.frequency, 1),
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns"},
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": True,
        "symbolicationNotSupported": True,
        "usesOnlyOneStackType": True,
        "sourceCodeIsNotOnSearchfox": True,
        "initialVisibleThreads": list(range(thread_count)),
        "categories": [
            {"name": name, "color": colour, "subcategories": ["Other"]}
            for name, colour in _CATEGORIES.values()
        ],
        "markerSchema": [],
        "extra": [{"label": "Recording", "entries": entries}],
    }


def _thread(view: View, track: Track, index: int) -> _Json:
    stacks, frames, strings = _Stacks(view), Numbering[int](), Numbering[str]()
    sample_stacks = [stacks[stack] for stack in track.samples.stacks]
    stack_frames = [frames[frame] for frame in stacks.frames]
    shown = [view.frames[frame] for frame in frames]
    categories = [_category(frame) for frame in shown]
    return {
        "name": track.title,
        "processName": printable(track.thread.name),
        "processType": "default",
        "isMainThread": False,
        "pid": str(track.thread.id),
        "tid": index + 1,
        "processStartupTime": 0,
        "processShutdownTime": None,
        "registerTime": 0,
        "unregisterTime": None,
        "pausedRanges": [],
        "samples": _samples(view.profile, track, sample_stacks),
        "stackTable": _table(
            frame=stack_frames,
            prefix=stacks.prefixes,
            category=[categories[frame] for frame in stack_frames],
            subcategory=0,
        ),
        **_code_tables(shown, categories, strings),
        "markers": _table(name=[], startTime=[], endTime=[], phase=[], category=[], data=[]),
        "nativeSymbols": _table(name=[], address=[], libIndex=[], functionSize=[]),
        "stringArray": [printable(text) for text in strings],
    }


def _samples(profile: Profile, track: Track, stacks: list[int | None]) -> _Json:
    started, (times, weights, contexts, _) = profile.started, track.samples
    table = _table(stack=stacks, time=[(time - started) / MILLISECOND for time in times])
    if track.unit != "nanoseconds":
        kind = "bytes" if track.unit == "bytes" else "samples"
        return table | {"weightType": kind, "weight": weights.tolist()}
    busy = [not context.idle for context in profile.contexts]
    return table | {
        "weightType": "tracing-ms",
        "weight": [weight / MILLISECOND for weight in weights],
        "threadCPUDelta": [w if busy[c] else 0 for w, c in zip(weights, contexts, strict=True)],
    }


def _code_tables(frames: list[Frame], categories: list[int], strings: Numbering[str]) -> _Json:
    """Each frame is a function of its own."""
    modules = Numbering[str]()
    lines = [frame.line or None for frame in frames]
    return {
        "frameTable": _table(
            func=list(range(len(frames))),
            category=categories,
            subcategory=0,
            line=lines,
            column=None,
            address=-1,
            inlineDepth=0,
            nativeSymbol=None,
            innerWindowID=0,
            implementation=None,
        ),
        "funcTable": _table(
            name=[strings[frame.name] for frame in frames],
            resource=[modules[frame.module] if frame.module else -1 for frame in frames],
            fileName=[strings[frame.file] if frame.file else None for frame in frames],
            lineNumber=lines,
            columnNumber=None,
            isJS=False,
            relevantForJS=False,
        ),
        "resourceTable": _table(
            name=[strings[module] for module in modules], lib=None, host=None, type=_LIBRARY
        ),
    }


def _category(frame: Frame) -> int:
    return _CATEGORY_NUMBERS.get(IDLE if frame.name == IDLE else frame.kind, 0)


def _table(**columns: Any) -> _Json:
    """The first column is a list. One that is not has the same value in every row."""
    length = len(next(iter(columns.values())))
    filled = {k: v if isinstance(v, list) else [v] * length for k, v in columns.items()}
    return filled | {"length": length}


class _Stacks(dict[int, int | None]):
    """Numbers the nodes of the view's tree that one thread uses, each after its parent."""

    def __init__(self, view: View) -> None:
        super().__init__({0: None})
        self._tree = view.tree
        self.frames: list[int] = []
        self.prefixes: list[int | None] = []

    def __missing__(self, node: int) -> int | None:
        new = []
        while node not in self:
            new.append(node)
            node = self._tree.parents[node]
        number = self[node]
        for node in reversed(new):
            self.prefixes.append(number)
            number = self[node] = len(self.frames)
            self.frames.append(self._tree.keys[node])
        return number
