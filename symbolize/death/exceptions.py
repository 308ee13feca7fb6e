"""Finds the exception that ended an OCaml program, and the backtrace that OCaml recorded of it.

The runtime keeps only the last exception that was raised, and `at_exit` handlers raise more, as
MirageOS's does. But the report that the program printed is still in the buffer of `stderr`. Only
those words are taken from it that the program has as constants, which leaves out all arguments.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from symbolize.image import Image
from symbolize.ocaml.frametable import Place
from symbolize.ocaml.mangling import readable
from symbolize.ocaml.state import Runtime
from symbolize.words import WORD, ReadMemory, Words

_MAX_BACKTRACE = 1024
_MAX_NAME = 256
_OBJECT_TAG = 248

_STANDARD_ERROR = 2
_BUFFER_SIZE = 65536
_MAX_CANDIDATES, _MAX_CHANNELS = 4096, 64
# A channel's links follow its lock, whose size depends on the version and the C library.
_CHANNEL_WORDS = 16
_REPORT = re.compile(rb"Fatal error: exception ([^\n]*)")
_NAME = re.compile(rb"[A-Z][\w'.]{0,255}")
_BACKTRACE_LINE = (
    rb"(?:Raised at|Raised by primitive operation at|Re-raised at|Called from) "
    rb'(?:unknown location[^\n]*|([^\n]{1,512}?) in file "([^"\n]{1,512})"'
    rb"(?: \(inlined\))?, lines? (\d{1,9})[^\n]*)\n"
)
_BACKTRACE = re.compile(b"(?:%s)+" % _BACKTRACE_LINE)
# `Printexc.to_string` has words of its own for these.
_PHRASES = {
    b"Out of memory": "Out_of_memory",
    b"Stack overflow": "Stack_overflow",
    b": Assertion failed": "Assert_failure",
    b": Pattern matching failed": "Match_failure",
    b": Undefined recursive module": "Undefined_recursive_module",
}


class Raised(NamedTuple):
    name: str
    """Empty if a printer of the program's own has left it out."""
    backtrace: list[Place]


def reported_as_uncaught(runtime: Runtime, read: ReadMemory) -> Raised | None:
    """What OCaml's default handler or Lwt's printed last."""
    words, image = Words(read), runtime.image
    for buffer in _error_buffers(runtime, words):
        if report := _REPORT.search(text := words.data(buffer, _BUFFER_SIZE)):
            lines = _BACKTRACE.search(text, report.end())
            found = re.findall(_BACKTRACE_LINE, lines[0] if lines else b"")[:_MAX_BACKTRACE]
            backtrace = [
                Place(readable(_text(function)), _text(file), int(line))
                for function, file, line in found
                if line and _is_constant(image, function) and _is_constant(image, file)
            ]
            return Raised(_reported_name(image, report[1]), backtrace)
    return None


def last_raised(runtime: Runtime, read: ReadMemory) -> Raised | None:
    """OCaml keeps this only while it records backtraces."""
    words = Words(read)
    exception, count, buffer = (
        words.at(runtime.field(runtime.states[0], f"backtrace_{name}"))
        for name in ("last_exn", "pos", "buffer")
    )
    if exception % WORD:
        return None
    is_bare = words.at(exception - WORD) & 0xFF == _OBJECT_TAG
    constructor = exception if is_bare else words.at(exception)
    name = _NAME.match(runtime.image.read(words.at(constructor) - runtime.bias, _MAX_NAME))
    if name is None:
        return None
    backtrace = [
        place._replace(definition=readable(place.definition))
        for descriptor in words.many(buffer, min(count, _MAX_BACKTRACE))
        for place in runtime.frames.places(words.at(descriptor) - runtime.bias)
    ]
    return Raised(readable(_text(name[0])), backtrace[:_MAX_BACKTRACE])


def _reported_name(image: Image, report: bytes) -> str:
    for phrase, name in _PHRASES.items():
        if report == phrase or (report.startswith(b'File "') and report.endswith(phrase)):
            return name
    found = _NAME.match(report)
    is_name = found and report[found.end() :][:1] in b"(" and _is_constant(image, found[0])
    return readable(_text(found[0])) if found and is_name else ""


def _error_buffers(runtime: Runtime, words: Words) -> Iterator[int]:
    """A variable points to the first of all open channels, and each of them to its neighbours."""
    pointers = dict.fromkeys(
        word for word in runtime.statics.words if word > runtime.statics.address
    )
    pending = list(pointers)[_MAX_CANDIDATES::-1]
    seen: set[int] = set()
    while pending and len(seen) < _MAX_CHANNELS:
        channel = pending.pop()
        if channel % WORD or channel in seen:
            continue
        fields = words.many(channel, _CHANNEL_WORDS)
        if buffer := _buffer_of(channel, fields):
            seen.add(channel)
            pending += filter(None, fields)
            if fields[0] & 0xFFFF_FFFF == _STANDARD_ERROR:
                yield buffer


def _buffer_of(channel: int, fields: tuple[int, ...]) -> int | None:
    """After the descriptor and the offset, which share a word on Solo5, come its end and cursor."""
    for end, cursor in (fields[1:3], fields[2:4]):
        start = end - _BUFFER_SIZE
        # The buffer lies within the channel, or has a field of its own.
        is_known = 0 < start - channel <= WORD * len(fields) or start in fields[4:]
        if is_known and 0 < start <= cursor <= end:
            return start
    return None


def _is_constant(image: Image, text: bytes) -> bool:
    return any(text + b"\0" in segment.data for segment in image.segments)


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
