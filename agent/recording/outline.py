"""Tells whose a recording is and when it was made, without reading its samples."""

import io
import os
from pathlib import Path
from typing import NamedTuple

from agent.recording import blocks, payloads
from agent.recording.blocks import BlockKind, CutShortError

_END_BLOCK = blocks.OVERHEAD + payloads.END_MARK.size


class Outline(NamedTuple):
    name: str
    id: int
    started: int
    ended: int | None
    """None if the recording is cut, or is still being written."""


def outline(path: Path | str) -> Outline | None:
    """None for a file that has no readable header, or that has gone."""
    try:
        with open(path, "rb", buffering=4096) as stream:  # noqa: PTH123
            if not blocks.read_start(stream, str(path)):
                return None
            header = payloads.from_json(blocks.read_block(stream)[2])
            started = int(header["started"])
            stream.seek(-_END_BLOCK, os.SEEK_END)
            duration = _duration(stream.read(_END_BLOCK))
        if not 0 <= started + (duration or 0) < 2**63:
            return None
        ended = None if duration is None else started + duration
        return Outline(str(header["name"]), int(header["id"]), started, ended)
    except (CutShortError, FileNotFoundError, *payloads.MALFORMED):
        return None


def _duration(tail: bytes) -> int | None:
    try:
        kind, _, payload = blocks.read_block(io.BytesIO(tail))
    except (CutShortError, ValueError):
        return None
    return int.from_bytes(payload, "little") if kind == BlockKind.END else None
