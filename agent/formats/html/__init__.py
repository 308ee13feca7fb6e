"""The interactive flame graph: one file that needs no network."""

import base64
import hashlib
import json
import zlib
from html import escape
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any, BinaryIO

from agent.formats.html import content
from agent.formats.options import Options
from agent.profile.model import Profile
from agent.recording import columns
from agent.recording.tree import Column

if TYPE_CHECKING:
    from agent.profile.comparison import Comparison

_ASSETS = Path(__file__).parent
_SCRIPTS = ("helpers.js", "model.js", "graph.js", "timeline.js", "memory.js", "table.js", "app.js")


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    _write_page(*content.of_view(options.view(profile), options), stream)


def write_comparison(comparison: "Comparison", stream: BinaryIO, options: Options) -> None:
    _write_page(*content.of_comparison(comparison, options), stream)


def _write_page(facts: dict[str, Any], numbers: list[Column], stream: BinaryIO) -> None:
    script = "\n".join(map(_asset, _SCRIPTS))
    page = Template(_asset("page.html")).substitute(
        title=escape(facts["title"]),
        style=_asset("page.css"),
        # With no `<` in it, no name can end the element that holds it.
        facts=json.dumps(facts, separators=(",", ":")).replace("<", "\\u003c"),
        numbers=base64.b64encode(zlib.compress(columns.pack(numbers), 1)).decode(),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    stream.write(page.encode())


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
