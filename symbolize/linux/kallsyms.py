"""Finds and unpacks the symbol table that Linux keeps for its own backtraces.

No symbol says where it is, so it is found by its shape. Names are strings of token numbers, and
each digit is its own token. These parts always come in this order, each one aligned:

    the count, the names, a marker for each 256 names, [an index], the tokens, their offsets

The addresses come before them all up to Linux 6.3, and after them since.
"""

import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from typing import NamedTuple

from symbolize.linux.addresses import IMAGE_AREA
from symbolize.words import ReadMemory, Words

_DIGITS = b"".join(b"%d\0" % digit for digit in range(10))
_TOKENS_FROM_DIGITS = re.compile(rb"(?:[!-~]{0,200}\0){208}")
_FIRST_MARKERS = re.compile(rb"(?=\0\0\0\0.[^\0]\0\0.[^\0]\0\0)", re.DOTALL)
_GROUP = 256
_GROUP_BYTES = range(2 * _GROUP, 1 << 16)
_MAX_NAME = 512
_MAX_TEXT = 32 << 20
_MAX_COUNT = 1 << 20
_MAX_STEPS = 64
_MAX_TRIES = 8
_STRETCH = 1 << 15
# How many steps the table may reach before its tokens, and after them.
_BEFORE, _AFTER = 4, 2
_SEPARATOR = "\u0100"


class Kallsyms(NamedTuple):
    addresses: Sequence[int]
    """In order."""
    names: list[str]
    place: int
    """Where the names are in memory."""


def find_kallsyms(read: ReadMemory) -> Kallsyms | None:
    words = Words(read)
    steps = list(islice((step for step in IMAGE_AREA if read(step, 1)), _MAX_STEPS))

    @lru_cache(_BEFORE + _AFTER + 1)
    def content(step: int) -> bytes:
        return words.data(step, IMAGE_AREA.step) if step in steps else bytes(IMAGE_AREA.step)

    for digits in islice(_digits(content, steps), _MAX_TRIES):
        if tokens := _tokens(words, digits):
            own = digits - digits % IMAGE_AREA.step
            near = range(own - _BEFORE * IMAGE_AREA.step, digits + _AFTER * IMAGE_AREA.step)
            return _unpack(b"".join(map(content, near[:: IMAGE_AREA.step])), near.start, tokens)
    return None


class _Tokens(NamedTuple):
    texts: list[str]
    start: int
    end: int
    """Of their offsets."""


def _digits(content: Callable[[int], bytes], steps: list[int]) -> Iterator[int]:
    tail = b""
    for step in steps:
        data = tail + content(step)
        yield from (step - len(tail) + found.start() for found in re.finditer(_DIGITS, data))
        tail = data[1 - len(_DIGITS) :]


def _tokens(words: Words, digits: int) -> _Tokens | None:
    """If the digits are among 256 strings whose offsets follow."""
    after = words.data(digits, 8192)
    if not (found := _TOKENS_FROM_DIGITS.match(after)):
        return None
    end = digits + found.end()
    for index in (_aligned(end, 8), _aligned(end, 4)):
        offsets = array("H", words.data(index, 2 * _GROUP))
        start = digits - offsets[ord("0")]
        texts = words.data(start, end - start).decode("ascii", "replace").split("\0")[:-1]
        if list(offsets) == [0, *accumulate(len(text) + 1 for text in texts[:-1])]:
            return _Tokens(texts, start, index + 2 * _GROUP) if _are_short(texts) else None
    return None


def _are_short(texts: list[str]) -> bool:
    return max(map(len, texts)) <= _MAX_NAME and "\n" not in "".join(texts)


def _unpack(data: bytes, base: int, tokens: _Tokens) -> Kallsyms | None:
    for count_at, start, markers in islice(_names(data, tokens.start - base), _MAX_TRIES):
        count = _number(data, count_at, 4)
        for addresses in _addresses(data, base, count, count_at, tokens.end - base):
            if len(addresses) == count and addresses == sorted(addresses):
                names = _expand(data, start, markers, count, tokens.texts)
                return Kallsyms(array("Q", addresses), names, base + start) if names else None
    return None


def _names(data: bytes, tokens: int) -> Iterator[tuple[int, int, Sequence[int]]]:
    """Where the count and the names may be, with the markers."""
    runs = ((at, _markers(data, at)) for at in islice(_first_markers(data, tokens), 4096))
    for at, markers in islice((run for run in runs if len(run[1]) > 4), _MAX_TRIES * 8):
        latest = at - markers[-1]
        for count_at in range(latest - latest % 4, max(latest - _GROUP_BYTES.stop, 0), -4):
            in_last_group = _number(data, count_at, 4) - (len(markers) - 1) * _GROUP
            if 0 < in_last_group <= _GROUP:
                start = count_at + (4 if _number(data, count_at + 4, 4) else 8)
                if 0 <= at - _split(data, start + markers[-1], in_last_group)[1] < 8:
                    yield count_at, start, markers
                break


def _first_markers(data: bytes, tokens: int) -> Iterator[int]:
    """Where they may begin, nearest first. Only the index lies between them and the tokens."""
    for end in range(tokens, max(tokens - 4 * _MAX_COUNT, 0), -_STRETCH):
        found = _FIRST_MARKERS.finditer(data, max(end - _STRETCH, 0), end + 11)
        yield from reversed([each.start() for each in found if not each.start() % 4])


def _markers(data: bytes, at: int) -> Sequence[int]:
    markers = [0]
    while len(markers) < _MAX_COUNT // _GROUP:
        marker = _number(data, at + 4 * len(markers), 4)
        if marker - markers[-1] not in _GROUP_BYTES:
            break
        markers.append(marker)
    return markers


def _split(data: bytes, at: int, count: int) -> tuple[list[bytes], int]:
    """So many packed names, and where they end."""
    names = []
    for _ in range(count):
        if at + 2 > len(data):
            break
        size = data[at]
        at += 1
        if size > 127:
            size = min(size - 128 | data[at] << 7, _MAX_NAME)
            at += 1
        names.append(data[at : at + size])
        at += size
    return names, at


def _expand(
    data: bytes, start: int, markers: Sequence[int], count: int, tokens: list[str]
) -> list[str]:
    """Nothing if the names do not agree with the markers, or are absurdly long."""
    names: list[str] = []
    table, room, at = [*tokens, "\n"], _MAX_TEXT, start
    for marker in markers:
        if at != start + marker:
            return []
        packed, at = _split(data, at, min(_GROUP, count - len(names)))
        text = _SEPARATOR.join([name.decode("latin-1") for name in packed]).translate(table)
        room -= len(text)
        if room < 0:
            return []
        # Each begins with the letter that `nm` would give it.
        names += [name[1:] for name in text.split("\n")]
    return names if len(names) == count else []


def _addresses(data: bytes, base: int, count: int, before: int, after: int) -> Iterator[list[int]]:
    """What they would be in each of the layouts that there have been."""
    size = _aligned(4 * count, 8)
    for start in (_aligned(after, 8), before - 8 - size):
        origin = _number(data, start + size, 8)
        if start >= 0 and IMAGE_AREA.start <= origin < IMAGE_AREA.stop:
            offsets = array("i", data[start : start + 4 * count])
            if offsets[-1] < 0:  # Up to Linux 6.14, the others are those of per-CPU variables.
                yield [n if n >= 0 else (origin - 1 - n) % 2**64 for n in offsets]
            else:
                yield [(origin + n) % 2**64 for n in offsets]
    # Since Linux 7.0, each counts from its own place.
    offsets = array("i", data[after : after + 4 * count].ljust(4 * count, b"\0"))
    yield [(base + after + 4 * index + n) % 2**64 for index, n in enumerate(offsets)]


def _number(data: bytes, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "little")


def _aligned(address: int, alignment: int) -> int:
    return address + -address % alignment
