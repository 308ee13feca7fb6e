"""The interactive flame graph: one file that needs no network."""

import base64
import hashlib
import json
from html import escape
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any, BinaryIO

from agent.formats.html import content, script
from agent.formats.html.numbers import Numbers
from agent.formats.options import Options
from agent.profile.model import Profile

if TYPE_CHECKING:
    from agent.profile.comparison import Comparison

_ASSETS = Path(__file__).parent


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    numbers = Numbers()
    _write_page(content.of_profile(profile, options, numbers), numbers, stream)


def write_comparison(comparison: "Comparison", stream: BinaryIO, options: Options) -> None:
    from agent.formats.html.comparison import of_comparison

    numbers = Numbers()
    _write_page(of_comparison(comparison, options, numbers), numbers, stream)


def _write_page(facts: dict[str, Any], numbers: Numbers, stream: BinaryIO) -> None:
    code = script.joined()
    page = Template(_asset("page.html")).substitute(
        title=escape(facts["title"]),
        style=_asset("page.css"),
        # With no `<` in it, no name can end the element that holds it.
        facts=json.dumps(facts, separators=(",", ":")).replace("<", "\\u003c"),
        numbers=numbers.encoded(),
        script=code,
        script_hash=base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
    )
    stream.write(page.encode())


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
