"""Tells whose a recording is and when it was made, without reading its samples."""

import io
import os
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from agent.recording import blocks, payloads, window_paths
from agent.recording.blocks import BlockKind, CutShortError
from agent.recording.joined import starts_in

_END_BLOCK = blocks.OVERHEAD + payloads.END_MARK.size


class Outline(NamedTuple):
    name: str
    id: int
    started: int
    ended: int | None
    """None if the recording is cut, or is still being written."""


def outlines(path: Path | str) -> list[Outline]:
    """One for each recording in the file that has a readable header, if the file is still there."""
    try:
        with open(path, "rb", buffering=4096) as stream:  # noqa: PTH123
            # The daemon puts one recording in a file, so a week of its files need no search.
            starts = [0] if window_paths.info_at(str(path)) else list(starts_in(stream))
            spans = pairwise([*starts, stream.seek(0, os.SEEK_END)])
            return [found for span in spans if (found := _outline(stream, *span, str(path)))]
    except FileNotFoundError:
        return []


def _outline(stream: BinaryIO, start: int, end: int, source: str) -> Outline | None:
    try:
        stream.seek(start)
        if not blocks.read_start(stream, source):
            return None
        header = payloads.from_json(blocks.read_block(_Until(stream, end))[2])
        started = int(header["started"])
        stream.seek(end - _END_BLOCK)
        duration = _duration(stream.read(_END_BLOCK))
        if not 0 <= started + (duration or 0) < 2**63:
            return None
        ended = None if duration is None else started + duration
        return Outline(str(header["name"]), int(header["id"]), started, ended)
    except (CutShortError, *payloads.MALFORMED):
        return None


class _Until(NamedTuple):
    """Keeps a false length from having the rest of the file read for each recording in it."""

    stream: BinaryIO
    end: int

    def read(self, size: int, /) -> bytes:
        return self.stream.read(max(min(size, self.end - self.stream.tell()), 0))


def _duration(tail: bytes) -> int | None:
    try:
        kind, _, payload = blocks.read_block(io.BytesIO(tail))
    except (CutShortError, ValueError):
        return None
    return int.from_bytes(payload, "little") if kind == BlockKind.END else None
