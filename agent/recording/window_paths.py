"""Where a window is stored, and how the daemon knows its own files.

    2026-01-31T03Z/mirage-web.7.031200.250.5d41402a.unikprof

That is the hour in UTC, then the guest's name and id, the start to the millisecond, and a checksum
of all that went before. So a copy under any other name, or in any other folder, is not ours.
"""

import calendar
import os
import re
import time
import zlib
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from agent.base.units import MILLISECOND, SECOND
from agent.recording.blocks import SUFFIX

_LONGEST_NAME = 120
_HOUR_FORMAT = "%Y-%m-%dT%HZ"
_FILE = re.compile(rf"((.*)\.(\d+)\.\d\d(\d\d)(\d\d)\.(\d{{3}}))\.([0-9a-f]{{8}})\{SUFFIX}")


class WindowPath(NamedTuple):
    folder: str
    file: str


class WindowInfo(NamedTuple):
    """What a window's path says."""

    name: str | None
    """None if it was too long to fit."""
    id: int
    started: int
    """Rounded down to the millisecond."""


def path_of(name: str, domain_id: int, started: int) -> WindowPath:
    seconds, rest = divmod(started, SECOND)
    moment = time.gmtime(seconds)
    folder = time.strftime(_HOUR_FORMAT, moment)
    clock = f"{time.strftime('%H%M%S', moment)}.{rest // MILLISECOND:03}"
    # With no dot or dash at its start, the file is neither hidden nor taken for an option.
    safe = re.sub(r"^[.-]", lambda m: f"%{ord(m[0]):X}", quote(name, safe=""))[:_LONGEST_NAME]
    stem = f"{safe}.{domain_id}.{clock}"
    return WindowPath(folder, f"{stem}.{_checksum(folder, stem)}{SUFFIX}")


@lru_cache(maxsize=1024)
def hour_of(folder: str) -> int | None:
    """The Unix time that a folder's name stands for, or None if it is not one of ours."""
    try:
        return calendar.timegm(time.strptime(folder, _HOUR_FORMAT)) * SECOND
    except ValueError:
        return None


def info_of(folder: str, file: str) -> WindowInfo | None:
    """None if the daemon did not write this file."""
    hour, match = hour_of(folder), _FILE.fullmatch(file)
    if hour is None or not match:
        return None
    stem, name, domain_id, minutes, seconds, milliseconds, checksum = match.groups()
    if checksum != _checksum(folder, stem):
        return None
    started = hour + (int(minutes) * 60 + int(seconds)) * SECOND + int(milliseconds) * MILLISECOND
    return WindowInfo(_name_of(name), int(domain_id), started)


def info_at(path: str) -> WindowInfo | None:
    parent, _, file = path.rpartition(os.sep)
    return info_of(parent.rpartition(os.sep)[2], file)


@lru_cache(maxsize=1024)
def _name_of(quoted: str) -> str | None:
    return unquote(quoted) if len(quoted) < _LONGEST_NAME else None


def _checksum(folder: str, stem: str) -> str:
    return f"{zlib.crc32(f'{folder}/{stem}'.encode(errors='replace')):08x}"
