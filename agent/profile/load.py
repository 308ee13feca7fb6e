"""Reads recordings, and merges them into one profile."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from agent.base.errors import AgentError
from agent.profile.condense import Condenser
from agent.profile.merger import Merger, TooLargeError
from agent.profile.model import Profile
from agent.profile.pairing import with_common_names
from agent.profile.rename import name_generated
from agent.profile.run_reader import RunReader
from agent.recording import blocks, payloads
from agent.recording.blocks import BlockKind, CutShortError
from agent.recording.joined import JoinedStream

_CORE_FILE = re.compile(rb"\x7fELF.{12}\x04\0", re.S)
_CUT_SHORT = "is cut short"


def load_profile(sources: Sequence[Path | BinaryIO], condensed: bool = False) -> Profile:
    """A cut or damaged recording gives its whole blocks and a note, and any behind it are read.

    A `condensed` profile needs memory for its distinct stacks of functions, however long the run
    was. It has no lines or single samples, so only text, json, folded, svg and html can show it.
    Past a million stack nodes it is `abridged`. Its streams must be seekable.
    """
    merger = Merger(Condenser() if condensed else None)
    _read_all(merger, sources)
    profile = merger.profile()
    if condensed and profile.facts("generated"):
        # Late names go by each sample's own address and time, which condensing has lost.
        rewind(sources)
        return load_profile(sources)
    return with_common_names(name_generated(profile))[0]


def load_if_small(sources: Sequence[Path | BinaryIO]) -> Profile | None:
    """With its lines and single samples, if that needs no more memory than condensing may."""
    merger = Merger(None)
    merger.keep_small()
    try:
        _read_all(merger, sources)
    except TooLargeError:
        rewind(sources)
        return None
    return with_common_names(name_generated(merger.profile()))[0]


def rewind(sources: Sequence[Path | BinaryIO]) -> None:
    for source in sources:
        if not isinstance(source, Path):
            source.seek(0)


def load_in_pieces(sources: Sequence[Path | BinaryIO], take: Callable[[Profile], None]) -> None:
    """Gives `take` condensed profiles that between them have each sample, with all its frames."""
    merger = Merger(Condenser(), take)
    _read_all(merger, sources)
    take(merger.profile())


def _read_all(merger: Merger, sources: Sequence[Path | BinaryIO]) -> None:
    for source in sources:
        if isinstance(source, Path):
            with source.open("rb") as stream:
                _refuse_core(stream.peek(), source)
                _read(merger, stream, str(source))
        else:
            _read(merger, source, "the input")


def _read(merger: Merger, stream: BinaryIO, source: str) -> None:
    """Reads one recording, or several that were joined end to end."""
    joined, earlier_runs = JoinedStream(stream), len(merger.runs)
    refusal = f"{source} is not a unikprof recording. Make one with `-o NAME.unikprof`"
    notes: set[str] = set()
    more = True
    while more:
        start, runs, fault = joined.position, len(merger.runs), ""
        try:
            if blocks.read_start(joined, source):
                _read_run(merger, joined)
                continue
        except CutShortError:
            fault = _CUT_SHORT
        except payloads.MALFORMED as error:
            fault = f"is damaged ({error})"
        if (failed_at := joined.position) == start:
            break
        more = joined.resume(start)
        if more and joined.position < failed_at:
            fault = _CUT_SHORT
        if len(merger.runs) > runs:
            merger.runs[-1].damage = f"{source} {fault}; {_sequel(joined, more)}"
            continue
        if fault and not start:
            refusal = f"{source} {fault} within its header, so it holds no samples"
        notes.add(f"{source} has a part with no readable header; {_sequel(joined, more)}")
    if len(merger.runs) == earlier_runs:
        raise AgentError(refusal)
    for run in merger.runs[earlier_runs:]:
        run.facts += [("note", note) for note in sorted(notes)]


def _read_run(merger: Merger, stream: JoinedStream) -> None:
    content = blocks.read_blocks(stream)
    kind, payload = next(content)
    if kind != BlockKind.HEADER:
        raise ValueError("the first block is not a header")
    reader = RunReader(merger, payloads.read_header(payload))
    merger.runs.append(reader.run)
    try:
        for kind, payload in content:
            reader.read(kind, payload)
            merger.end_block(kind)
    finally:
        reader.align_intervals()


def _refuse_core(start: bytes, path: Path) -> None:
    if _CORE_FILE.match(start):
        raise AgentError(
            f"{path} is a core file, which holds no samples. To see why the guest ended, run "
            f"`unikprof-agent dump --core {path}`, and for what filled its memory, "
            f"`unikprof-agent heap --core {path}`"
        )


def _sequel(joined: JoinedStream, resumed: bool) -> str:
    if resumed:
        return "reading went on at the next recording in it"
    unsearched = ", and only 1 GiB was searched for further recordings" if joined.gave_up else ""
    return f"this is all that came before that point{unsearched}"
