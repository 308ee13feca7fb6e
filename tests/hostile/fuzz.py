"""Mutates real files and gives them to the command line. Anything but a clear error is a fault.

python -m tests.hostile.fuzz [FIRST_SEED [COUNT]]
"""

import contextlib
import io
import json
import os
import sys
import tempfile
import traceback
from array import array
from pathlib import Path
from random import Random
from unittest import mock

from agent.cli.main import main
from agent.formats import FORMATS
from agent.recording import blocks, columns
from agent.recording.blocks import BlockKind
from tests.agent.recordings import HOSTILE_NAMES, Stack, make_recording
from tests.cache import REPOSITORY

_IMAGE = REPOSITORY / "sim/guest/mirage-web.xen"
_NUMBERS = [0, 1, 2, 127, 255, 2**16, 2**31, 2**32 - 1, 2**32, 2**62, 2**63 - 1, 2**63, 2**64 - 1]
_STRANGERS = [None, True, 1.5, float("nan"), float("inf"), [], {}, [[]], [{}], "", 1, 10**30]
_TEXTS = ["", "/", "x" * 5000, "\ud800", "[xen]", "[jit]", "process", *HOSTILE_NAMES]
_VIEWS = [
    *(["-f", name, "--idle"] for name in FORMATS),
    *(["--by", grouping] for grouping in ("line", "module", "library", "image", "task")),
    ["--charge-callers"],
    ["-f", "folded", "--lines", "--since", "1ms"],
    ["--callers", "*", "--vcpu", "0"],
]


def run(*arguments):
    """The exit status or the message. A fault raises."""
    argv = ["unikprof-agent", *map(str, arguments)]
    output = io.TextIOWrapper(io.BytesIO())
    with (
        mock.patch.object(sys, "argv", argv),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        try:
            main()
        except SystemExit as ended:
            return ended.code


def spoil_bytes(content, chance, span=None):
    spoiled = bytearray(content)
    for _ in range(chance.randint(1, 6)):
        size = chance.choice((1, 2, 4, 8))
        place = chance.choice(span or range(len(content))) // size * size
        value = chance.choice([*_NUMBERS, *[chance.getrandbits(64)] * 6])
        spoiled[place : place + size] = value.to_bytes(8, "little")[:size]
    return bytes(spoiled)


def _spoil_value(value, chance):
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if chance.random() < 0.1:
            del value[key]
        else:
            value[key] = _spoil_value(value[key], chance)
        return value
    if chance.random() < 0.25:
        return chance.choice(_STRANGERS)
    return chance.choice(_TEXTS if isinstance(value, str) else [*_NUMBERS, -1, -(2**63), 2**64])


def _spoil_payload(kind, payload, chance):
    if kind == BlockKind.SAMPLES:
        table = columns.unpack(payload)
        column = chance.choice([column for column in table if column])
        if chance.random() < 0.2:
            column[:] = array("Q", [chance.choice(_NUMBERS)]) * len(column)
        column[chance.randrange(len(column))] = chance.choice(_NUMBERS)
        return columns.pack(table)
    if kind in (BlockKind.END, BlockKind.RESET):
        return chance.randbytes(chance.choice((0, 8)))
    rows = payload.split(b"\n")
    index = chance.randrange(len(rows))
    rows[index] = json.dumps(_spoil_value(json.loads(rows[index]), chance)).encode()
    return b"\n".join(rows)


def spoil_recording(content, chance):
    """The checksums stay right, or else no damage would get past them."""
    source, result = io.BytesIO(content), io.BytesIO()
    blocks.read_start(source, "")
    parts = list(blocks.read_blocks(source))
    victim = chance.choice(
        [*sorted({kind for kind, _ in parts}), BlockKind.SAMPLES, BlockKind.HEADER]
    )
    index = chance.choice([index for index, (kind, _) in enumerate(parts) if kind == victim])
    parts[index] = victim, _spoil_payload(*parts[index], chance)
    writer = blocks.BlockWriter(result)
    for kind, payload in parts:
        writer.add(kind, payload, packed=kind not in (BlockKind.HEADER, BlockKind.END))
    writer.flush()
    return result.getvalue()


class Fuzzer:
    def __init__(self, folder):
        self._folder = folder
        self._timer, events, process = (folder / f"{name}.unikprof" for name in "abc")
        assert not run("--simulate", "-d", "0.05", "-F", "499", "-o", self._timer)
        assert not run("--simulate", "-d", "0.02", "--event", "cycles", "-o", events)
        facts = [
            ("threads", {"0": "main"}),
            ("note", "a note"),
            ("generated", [[0x100110, 0, "jitted", 0x100100, 0x100, "a.js", 1]]),
        ]
        stacks = [Stack("main;Main.work", 3), Stack("xen:f", thread=1), Stack("", idle=True)]
        process.write_bytes(make_recording(stacks, facts, kind="process"))
        self._recordings = [path.read_bytes() for path in sorted(folder.glob("*.unikprof"))]
        self._image = _IMAGE.read_bytes()

    def recording(self, seed):
        chance, path = Random(seed), self._folder / "spoiled"
        path.write_bytes(spoil_recording(chance.choice(self._recordings), chance))
        commands = [["report", path, *view] for view in _VIEWS]
        commands += [["diff", self._timer, path, "-f", f] for f in ("text", "json", "html", "svg")]
        return [run(*command) for command in commands]

    def image(self, seed):
        chance, path, size = Random(seed), self._folder / "spoiled", len(self._image)
        headers_or_all = [range(256), range(size - 1500, size), None, None]
        path.write_bytes(spoil_bytes(self._image, chance, chance.choice(headers_or_all)))
        views = (["--lines"], ["-f", "bundle"])
        return [run("report", self._timer, "--elf", path, *view) for view in views]


def _fuzz(first=0, count=200):
    faults = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        fuzzer = Fuzzer(Path(folder))
        for seed in range(first, first + count):
            for attempt in (fuzzer.recording, fuzzer.image):
                try:
                    attempt(seed)
                except Exception as error:
                    place = traceback.extract_tb(error.__traceback__)[-1][:2]
                    if faults.setdefault(place, seed) == seed:
                        print(f"{attempt.__name__} {seed}:", traceback.format_exc(-3), flush=True)
    print(f"{count} recordings and {count} images gave {len(faults)} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(_fuzz(*map(int, sys.argv[1:])))
