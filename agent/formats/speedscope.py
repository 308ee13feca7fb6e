"""speedscope's own JSON: a profile for each vCPU and event, with every sample in time order."""

import json
from functools import lru_cache
from typing import Any, BinaryIO

from agent import __version__
from agent.base.text import printable
from agent.formats.options import Options
from agent.formats.tracks import Track, tracks
from agent.profile.model import Profile
from agent.profile.summary import title
from agent.profile.view import Frame, View

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_CHUNK = 10_000
_CACHED_STACKS = 50_000


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    view = options.view(profile)
    document = {
        "$schema": _SCHEMA,
        "exporter": f"unikprof@{__version__}",
        "name": title(profile),
        "shared": {"frames": [_frame(frame) for frame in view.frames]},
    }
    stream.write(_open_list(document, "profiles"))
    for index, track in enumerate(tracks(view)):
        if index:
            stream.write(b",")
        _write_track(view, track, stream)
    stream.write(b"]}\n")


def _frame(frame: Frame) -> dict[str, Any]:
    place = {"file": printable(frame.file), "line": frame.line}
    return {"name": printable(frame.name)} | {key: value for key, value in place.items() if value}


def _write_track(view: View, track: Track, stream: BinaryIO) -> None:
    numbers = [str(frame) for frame in range(len(view.frames))]

    @lru_cache(_CACHED_STACKS)
    def text(stack: int) -> str:
        return f"[{','.join([numbers[frame] for frame in view.stack(stack)])}]"

    weights, stacks = track.samples.weights, track.samples.stacks
    fields = {
        "type": "sampled",
        "name": track.title,
        "unit": "none" if track.unit == "count" else track.unit,
        "startValue": 0,
        "endValue": sum(weights),
        "weights": weights.tolist(),
    }
    stream.write(_open_list(fields, "samples"))
    for start in range(0, len(stacks), _CHUNK):
        chunk = ",".join(map(text, stacks[start : start + _CHUNK]))
        stream.write((f",{chunk}" if start else chunk).encode())
    stream.write(b"]}")


def _open_list(fields: dict[str, Any], key: str) -> bytes:
    """An object that stops just inside its last field, a list too long to build in memory."""
    return json.dumps(fields | {key: []}, separators=(",", ":")).removesuffix("]}").encode()
