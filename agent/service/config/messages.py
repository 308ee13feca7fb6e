"""Rewords the complaints of tomllib and msgspec, to name the key and a likely fix."""

import difflib
import re
from typing import Any

from agent.service.config.settings import DomainTable, PushSettings, Settings, Table

_TABLE_HINTS = (
    (Settings, "It is host-wide: move it above the first [table]"),
    (DomainTable, 'It belongs under [domain."NAME"]'),
    (PushSettings, "It belongs under [push]"),
)
_SYNONYMS = {
    "frequency": "freq",
    "rate": "freq",
    "hz": "freq",
    "overhead": "budget",
    "interval": "window",
    "dir": "directory",
    "path": "directory",
    "retention": "keep",
    "size": "max_size",
    "address": "listen",
    "port": "listen",
    "guests": "domains",
    "kernel": "elf",
    "image": "elf",
    "pyroscope": "push",
    "endpoint": "url",
    "token": "token_file",
    "password": "password_file",
}


def explain_syntax(message: str, content: str) -> str:
    """Names the key, but never repeats the line, in which someone may have put a secret."""
    place = re.search(r"at line (\d+)", message)
    line = content.split("\n")[int(place[1]) - 1 if place else -1]
    if re.match(r"\s*\[+domains\b", line):
        return f'{message}. A guest\'s table is headed [domain."NAME"], without the s'
    if (key := re.match(r"\s*(\w+)\s*[=:]", line)) and "overwrite" in message:
        return f"{key[1]}: it is given twice. {message}"
    start = f"{key[1]}: " if key else ""
    if "\N{NO-BREAK SPACE}" in line:
        return f"{start}{message}. The line has a no-break space: type an ordinary one"
    return f'{start}{message}. This is TOML, where text goes in straight quotes: window = "15s"'


def explain_invalid(message: str, table: dict[str, Any], schema: type[Table]) -> str:
    if message.startswith("Object missing required field"):
        return 'url: it is missing. Under [push], write url = "https://HOST:4040"'
    if message.startswith("Object contains unknown field"):
        key = next(key for key in table if key not in schema.__struct_fields__)
        return f"{key}: there is no such key. {_hint(key, table[key], schema)}"
    return re.sub(r"(?s)(.*) - at `\$\.(\w+)`$", r"\2: \1", message)


def _hint(key: str, value: object, schema: type[Table]) -> str:
    if schema is DomainTable and isinstance(value, dict):
        return 'A name with a dot needs quotes: [domain."web.example"]'
    for other, hint in _TABLE_HINTS:
        if key in other.__struct_fields__:
            return hint
    known = schema.__struct_fields__
    close = difflib.get_close_matches(_SYNONYMS.get(key.lower(), key.lower()), known, 1)
    return f"Did you mean {close[0]}?" if close else f"The keys here are {', '.join(known)}"
