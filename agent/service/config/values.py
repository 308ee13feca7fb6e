"""Reads single values of the configuration file. A ValueError says what would be right."""

import re
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from agent.base import units
from agent.service.config.settings import Address

_SIZE_PREFIXES = " kmgt"
_SMALLEST_STORE = 10_000
_MOST_LABELS = 20
_LONGEST_LABEL = 2048
_OWN_LABELS = ("domain", "vcpu", "simulated", "event")


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError("expected one line of text, in quotes")
    return value.strip()


def word(value: object) -> str:
    """Text that can go into an HTTP header. A number counts, since many tenants are numbers."""
    written = _written(value)
    if not re.fullmatch(r"[!-~]{1,256}", written):
        raise ValueError("expected one word of ASCII, in quotes")
    return written


def texts(value: object) -> tuple[str, ...]:
    """A list, or else its only item."""
    if isinstance(value, str) and "," in value:
        items = ", ".join(f'"{item.strip()}"' for item in value.split(","))
        raise ValueError(f"expected a list. Write [{items}]")
    try:
        return tuple(map(text, value if isinstance(value, list) else [value]))
    except ValueError:
        raise ValueError('expected a list of texts, such as ["one", "two"]') from None


def path(value: object) -> Path:
    if text(value).startswith("~"):
        raise ValueError("a service has no home for ~ to stand for. Write the whole path")
    return Path(text(value))


def paths(value: object) -> tuple[Path, ...]:
    return tuple(map(path, texts(value)))


def frequency(value: object) -> int:
    return units.parse_frequency(_written(value))


def count(value: object) -> int:
    if not re.fullmatch(r"[1-9]\d{0,17}", _written(value)):
        raise ValueError(f"'{value}' is not a whole number above 0. Try 1000000")
    return int(_written(value))


def duration(shortest: str, longest: str) -> Callable[[object], int]:
    def parse(value: object) -> int:
        written = _written(value)
        length = units.parse_duration(written)
        # `keep = 7`, read as seconds, would delete a week of recordings.
        if written[-1].isdigit():
            raise ValueError(f'{written} has no unit. Write "{written}s", or use m, h or d')
        if not units.parse_duration(shortest) <= length <= units.parse_duration(longest):
            raise ValueError(f"'{written}' is not between {shortest} and {longest}")
        return length

    return parse


def size(value: object) -> int:
    written = _written(value)
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", written.lower())
    if not match:
        raise ValueError(f'\'{written}\' is not a size. Try "500MB", "2GB" or "2GiB"')
    number = float(match[1]) * (1024 if match[3] else 1000) ** _SIZE_PREFIXES.index(match[2] or " ")
    if number < _SMALLEST_STORE:
        raise ValueError(f"'{written}' would not hold one window. Give a unit, as in \"2GB\"")
    return int(number)


def share(value: object) -> float | None:
    """A percentage, or None for "off". A bare 0.5 could mean a half or half a percent."""
    if value is False or value == "off":
        return None
    match = re.fullmatch(r"(\d*\.?\d+) *%", _written(value))
    if not match or not 0 < float(match[1]) <= 100:
        raise ValueError(f'\'{_written(value)}\' is not a share of time. Try "2%", or "off"')
    return float(match[1]) / 100


def address(value: object) -> Address:
    written = _written(value)
    host, _, port = written.rpartition(":")
    host = "127.0.0.1" if host == "localhost" else host
    try:
        if 0 <= int(port) < 2**16 and (":" in host) == host.startswith("["):
            return Address(str(ip_address(host.strip("[]"))), int(port))
    except ValueError:
        pass
    raise ValueError(
        f'\'{written}\' is not an IP address and a port. Try "127.0.0.1:9464" or "[::1]:9464"'
    )


def url(value: object) -> str:
    """No message repeats the value, which may hold a password."""
    written = text(value)
    if re.search("[@?#]", written):
        raise ValueError(
            "it may hold neither credentials nor a query. Use token_file, or username and "
            "password_file"
        )
    try:
        parts = urlsplit(word(written))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return written.rstrip("/")
    except ValueError:
        pass
    raise ValueError('expected the address of the server, such as "https://HOST:4040"')


def labels(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or len(value) > _MOST_LABELS:
        raise ValueError(f'expected a table of up to {_MOST_LABELS}, such as {{ region = "eu" }}')
    for name, content in value.items():
        if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]{0,99}", name):
            raise ValueError(f"'{name}' is not a label's name. Use letters, digits and _")
        if name in _OWN_LABELS:
            raise ValueError(f"the daemon sets '{name}' itself. Choose another name")
        if len(text(content).encode()) > _LONGEST_LABEL:
            raise ValueError(f"'{name}' is over Pyroscope's limit of {_LONGEST_LABEL} bytes")
    return dict(value)


def _written(value: object) -> str:
    """A number means the same with and without quotes."""
    return str(value).lower() if isinstance(value, bool) else str(value).strip()
