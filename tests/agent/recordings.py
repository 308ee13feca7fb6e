"""Makes recordings and profiles from stacks that are written as `root;caller;leaf`."""

import io
import struct
from collections import Counter
from dataclasses import dataclass

from agent.formats import FORMATS, Options
from agent.profile.load import load_profile
from agent.recording.code import Function, Line
from agent.recording.facts import Batch, Header, Sample, Tally, Waiters
from agent.recording.modules import Module
from agent.recording.recorder import Recorder
from symbolize.unwind.end import End

STARTED = 1_767_225_600 * 10**9  # 2026-01-01 00:00 UTC
PERIOD = 1_000_000
TEXT_START, FUNCTION_SIZE = 0x100000, 0x100
XEN_START = 0xFFFF82D040200000
HOSTILE_NAMES = [
    "</script><script>alert(1)</script><img src=x onerror=alert(2)>",
    "<!--<script>]]>&amp;\"'${title}$style",
    "a;b\nsecond line 5\r\x1b[2J\x00\u2028\u202e\uffff",
    "\\xff\udcff ends in 12",
]


@dataclass
class Stack:
    """`frames` is a string with semicolons or a list, root first. `xen:f` is Xen's function f."""

    frames: str | list[str]
    count: int = 1
    weight: int = PERIOD
    thread: int = 0
    event: int = 0
    idle: bool = False
    end: End = End.ROOT
    waiters: str | None = None
    """They take the place of all frames but the leaf, in an await stack."""
    stalled: bool = False
    """Whether its samples are one stall."""

    @property
    def names(self):
        if isinstance(self.frames, str):
            return self.frames.split(";") if self.frames else []
        return self.frames


class FakeNames:
    """Lays functions out one after another. Names with a capital and a dot are OCaml."""

    advice = None

    def __init__(self, start):
        self.start = start
        self.functions = []
        self.addresses = {}

    def address_of(self, name):
        if name not in self.addresses:
            start = self.start + FUNCTION_SIZE * len(self.functions)
            ocaml = name[:1].isupper() and "." in name
            file, language = ("main.ml", "ocaml") if ocaml else ("main.c", "c")
            line = 10 * len(self.functions) + 10
            self.functions.append(Function(name, name, start, FUNCTION_SIZE, file, line, language))
            self.addresses[name] = start + 0x10
        return self.addresses[name]

    def function_at(self, address):
        index = (address - self.start) // FUNCTION_SIZE
        return self.functions[index] if 0 <= index < len(self.functions) else None

    def fingerprint(self, function):
        return function.fingerprint

    def line_at(self, address):
        function = self.function_at(address)
        return function and Line(function.name, function.file, function.line + 1)

    def module(self, path="/srv/guest.xen", label=""):
        return Module(path, self.start, self.start + (1 << 28), 0, self, None, label)


def make_header(**fields):
    usual = {"name": "web", "kind": "domain", "id": 7, "started": STARTED, "frequency": 1000}
    return Header(**usual | {"host": "dom0", "xen_version": "4.17.5"} | fields)


def pack_stack(addresses):
    """From addresses that are given root first."""
    return struct.pack(f"<{len(addresses)}Q", *reversed(addresses))


def make_recording(stacks, facts=(), batch_size=250, **header):
    """One sample a millisecond, in the order given. `header` sets fields of the Header."""
    guest, xen = FakeNames(TEXT_START), FakeNames(XEN_START)
    samples = []
    for stack in (s if isinstance(s, Stack) else Stack(s) for s in stacks):
        addresses = [
            xen.address_of(name[4:]) if name.startswith("xen:") else guest.address_of(name)
            for name in stack.names
        ]
        rest = (stack.thread, stack.weight, stack.event, stack.idle, stack.end)
        waiters = None
        if stack.waiters is not None:
            functions = [*map(guest.address_of, stack.waiters.split(";")), 0]
            waiters = Waiters(len(addresses) - 1, End.ROOT, pack_stack(functions))
        for number in range(1, stack.count + 1):
            lwt = waiters, number * PERIOD * stack.stalled
            samples.append(Sample(len(samples) * PERIOD, *rest, pack_stack(addresses), *lwt))
    modules = [guest.module()] + [xen.module("[xen]", "[xen]")] * bool(xen.functions)
    stream = io.BytesIO()
    recorder = Recorder(stream, make_header(**header), modules)
    for start in range(0, len(samples), batch_size):
        recorder.add(make_batch(samples[start : start + batch_size]))
    for kind, value in facts:
        recorder.add_facts(kind, value)
    recorder.finish(lines=False)
    return stream.getvalue()


def make_batch(samples):
    busy = [sample for sample in samples if not sample.idle and sample.event == 0]
    tally = Tally(len(samples) * PERIOD, len(samples), cpu_time=sum(s.weight for s in busy))
    for _ in busy:
        tally.add_pause(20_000)
    return Batch(samples, tally)


def make_profile(stacks, **details):
    return load_profile([io.BytesIO(make_recording(stacks, **details))])


def render(profile, format_name, **options):
    stream = io.BytesIO()
    FORMATS[format_name].write(profile, stream, Options(**options))
    return stream.getvalue()


def counts_of(folded):
    counts = Counter()
    for stack, count in (line.rsplit(" ", 1) for line in folded.decode().splitlines()):
        counts[stack] += int(count)
    return counts
