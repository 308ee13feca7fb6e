"""Loads days of the daemon's windows for their memory alone, without reading all their samples."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from agent.profile.load import load_profile
from agent.profile.model import Interval, Profile, Run
from agent.recording import blocks, memory, payloads, window_paths
from agent.recording.blocks import BlockKind, CutShortError

# With more windows than this, the first reading of each is enough for a trend.
_MAX_WHOLE_WINDOWS = 100


def load_for_memory(sources: Sequence[Path | BinaryIO]) -> Profile:
    """The last window of each life is read whole, since it has the latest figures and the end."""
    windows = [s for s in sources if isinstance(s, Path) and window_paths.info_at(str(s))]
    if len(windows) <= _MAX_WHOLE_WINDOWS:
        return load_profile(sources)
    skimmed = {path: run for path in windows if (run := _skim(path))}
    in_order = sorted(skimmed.items(), key=lambda pair: pair[1].header.started)
    for path in {(run.header.name, run.header.id): path for path, run in in_order}.values():
        del skimmed[path]
    profile = load_profile([source for source in sources if source not in skimmed])
    runs = sorted([*profile.runs, *skimmed.values()], key=lambda run: run.header.started)
    return replace(profile, runs=runs)


def _skim(path: Path) -> Run | None:
    """Its header and its first batch. None leaves a damaged file to the loader, which says so."""
    with suppress(OSError, CutShortError, *payloads.MALFORMED), path.open("rb") as stream:
        if not blocks.read_start(stream, str(path)):
            return None
        content = blocks.read_blocks(stream)
        run = Run(payloads.read_header(next(content)[1]))
        for kind, payload in content:
            if kind == BlockKind.SAMPLES and (block := payloads.read_samples(payload)).tally[0]:
                run.intervals.append(Interval(run.header.started, *block[:3], block.states))
                if block.memory_changes:
                    figures = memory.with_changes([0] * memory.FIGURES, block.memory_changes)
                    run.memory.extend([run.intervals[0].end, *figures])
                return run
    return None
