"""How long each export takes for a million samples of about 50 frames, and for a tenth of that."""

import io
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from agent.formats import FORMATS, Options
from agent.formats.perf.pipe import PerfPipe
from agent.profile.load import load_profile
from agent.recording.facts import Sample
from agent.recording.modules import Module
from agent.recording.recorder import Recorder
from symbolize.lookup import Names
from symbolize.names import GeneratedCode
from tests.agent.recordings import PERIOD, make_batch, make_header, pack_stack

EXPORTS = ("perf", "bundle", "pprof", "speedscope", "firefox")
DISTINCT_STACKS = 50_000
BATCH = 250


def make_batches(count: int) -> tuple[Module, list]:
    """Each new stack keeps most of an earlier one, and some stacks are much hotter than others."""
    rng, addresses = random.Random(1), range(0x100000, 0x200000, 0x100)
    code = [GeneratedCode(f"Module.function_{start:x}", start, 0x100) for start in addresses]
    module = Module("guest.xen", addresses.start, addresses.stop, 0, Names(None, generated=code))
    paths = [rng.choices(addresses, k=50)]
    while len(paths) < DISTINCT_STACKS:
        kept = rng.choice(paths)[: rng.randint(42, 49)]
        paths.append(kept + rng.choices(addresses, k=rng.randint(48, 52) - len(kept) + 1))
    stacks = [pack_stack(path) for path in paths]
    chosen = rng.choices(stacks, [1 / rank for rank in range(10, 10 + len(stacks))], k=count)
    samples = [
        Sample(i * PERIOD, i % 2, PERIOD + rng.randrange(50_000), 0, False, 0, stack)
        for i, stack in enumerate(chosen)
    ]
    return module, [make_batch(samples[i : i + BATCH]) for i in range(0, count, BATCH)]


def feed(sink_type, stream, module, batches) -> None:
    sink = sink_type(stream, make_header(vcpus=2), [module])
    for batch in batches:
        sink.add(batch)
    sink.finish(lines=False)


def show(name: str, folder: Path, write) -> None:
    with (folder / "out").open("wb") as stream:
        start = time.process_time()
        write(stream)
        seconds = time.process_time() - start
        print(f"  {name:<12}{seconds:6.2f} s of CPU {stream.tell() / 1e6:8.1f} MB")


def measure(count: int, folder: Path) -> None:
    module, batches = make_batches(count)
    recording = io.BytesIO()
    feed(Recorder, recording, module, batches)
    profile = load_profile([io.BytesIO(recording.getvalue())])
    print(f"{count:,} samples, {len(set(profile.samples.stacks)):,} distinct stacks")
    show("perf, live", folder, lambda stream: feed(PerfPipe, stream, module, batches))
    # A real report has no such objects for the garbage collector to walk.
    batches.clear()
    for name in EXPORTS:
        show(name, folder, lambda stream, n=name: FORMATS[n].write(profile, stream, Options()))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        for count in map(int, sys.argv[1:] or (100_000, 1_000_000)):
            measure(count, Path(folder))


if __name__ == "__main__":
    main()
