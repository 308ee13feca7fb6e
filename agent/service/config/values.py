"""The types of the configuration's values. A ValueError from `parse` says what would be right."""

import re
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from agent.base import units

MAX_LABEL_BYTES = 2048

_MAX_LABELS = 20
_RESERVED_LABELS = ("domain", "vcpu", "simulated", "event")
_MIN_STORE_BYTES = 10_000


class Word(str):
    """Text that can go into an HTTP header. A number counts, since many tenants are numbers."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if not re.fullmatch(r"[!-~]{1,256}", text := _as_text(value)):
            raise ValueError("expected one word of ASCII, in quotes")
        return cls(text)


class Texts(tuple[str, ...]):
    """A list, or else its only item."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, str) and "," in value:
            items = ", ".join(f'"{item.strip()}"' for item in value.split(","))
            raise ValueError(f"expected a list. Write [{items}]")
        with suppress(ValueError):
            return cls(map(_one_line, value if isinstance(value, list) else [value]))
        raise ValueError('expected a list of texts, such as ["one", "two"]')


class Paths(tuple[Path, ...]):
    """Written as `Texts`, and each read with `parse_path`."""


class Frequency(int):
    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(units.parse_frequency(_as_text(value)))


class Count(int):
    @classmethod
    def parse(cls, value: object) -> Self:
        if not re.fullmatch(r"[1-9]\d{0,17}", text := _as_text(value)):
            raise ValueError(f"'{value}' is not a whole number above 0. Try 1000000")
        return cls(text)


class Duration(int):
    """In nanoseconds."""

    limits = "1s", "36500d"

    @classmethod
    def parse(cls, value: object) -> Self:
        length = units.parse_duration(text := _as_text(value))
        # `keep = 7`, read as seconds, would delete a week of recordings.
        if text[-1].isdigit():
            raise ValueError(f'{text} has no unit. Write "{text}s", or use m, h or d')
        shortest, longest = cls.limits
        if not units.parse_duration(shortest) <= length <= units.parse_duration(longest):
            raise ValueError(f"'{text}' is not between {shortest} and {longest}")
        return cls(length)


class WindowLength(Duration):
    limits = "100ms", "1h"


class Size(int):
    """In bytes."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = _as_text(value)
        match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.lower())
        if not match:
            raise ValueError(f'\'{text}\' is not a size. Try "500MB", "2GB" or "2GiB"')
        size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
        if size < _MIN_STORE_BYTES:
            raise ValueError(f"'{text}' would not hold one window. Give a unit, as in \"2GB\"")
        return cls(size)


class Share(float):
    """Written as a percentage, since 0.5 could mean a half or half a percent. "off" gives 0."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if value is False or value == "off":
            return cls(0)
        match = re.fullmatch(r"(\d*\.?\d+) *%", text := _as_text(value))
        if not match or not 0 < float(match[1]) <= 100:
            raise ValueError(f'\'{text}\' is not a share of time. Try "2%", or "off"')
        return cls(float(match[1]) / 100)


class Address(tuple[str, int]):
    """An IP address and a port. msgspec would expect a named tuple to be written as a list."""

    @classmethod
    def parse(cls, value: object) -> Self:
        host, _, port = (text := _as_text(value)).rpartition(":")
        host = "127.0.0.1" if host == "localhost" else host
        with suppress(ValueError):
            if 0 <= int(port) < 2**16 and (":" in host) == host.startswith("["):
                return cls((str(ip_address(host.strip("[]"))), int(port)))
        raise ValueError(
            f'\'{text}\' is not an IP address and a port. Try "127.0.0.1:9464" or "[::1]:9464"'
        )

    def __str__(self) -> str:
        host, port = self
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Url(str):
    """No message repeats the value, which may hold a password."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if re.search("[@?#]", text := _one_line(value)):
            raise ValueError(
                "it may hold neither credentials nor a query. Use token_file, or username and "
                "password_file"
            )
        with suppress(ValueError):
            parts = urlsplit(Word.parse(text))
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return cls(text.rstrip("/"))
        raise ValueError('expected the address of the server, such as "https://HOST:4040"')


class Labels(dict[str, str]):
    @classmethod
    def parse(cls, value: object) -> Self:
        if not isinstance(value, dict) or len(value) > _MAX_LABELS:
            raise ValueError(
                f'expected a table of up to {_MAX_LABELS}, such as {{ region = "eu" }}'
            )
        for name, content in value.items():
            if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]{0,99}", name):
                raise ValueError(f"'{name}' is not a label's name. Use letters, digits and _")
            if name in _RESERVED_LABELS:
                raise ValueError(f"the daemon sets '{name}' itself. Choose another name")
            if len(_one_line(content).encode()) > MAX_LABEL_BYTES:
                raise ValueError(f"'{name}' is over Pyroscope's limit of {MAX_LABEL_BYTES} bytes")
        return cls(value)


def parse_path(value: object, folder: Path) -> Path:
    if (text := _one_line(value)).startswith("~"):
        raise ValueError("a service has no home for ~ to stand for. Write the whole path")
    return folder / text


def _one_line(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError("expected one line of text, in quotes")
    return value.strip()


def _as_text(value: object) -> str:
    """A number means the same with and without quotes."""
    return str(value).lower() if isinstance(value, bool) else str(value).strip()
