"""The container of a recording. docs/internals/recording-format.md is its specification.

    file  = magic, u16 version, block...
    block = u32 CRC-32 of the rest, u32 length, u8 kind, u8 codec, payload

Packed payloads are successive pieces of one zstd stream. Each is flushed, so it can be read
without those after it, and yet a block of a few samples is packed as well as a large one.
"""

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO, Protocol

import zstandard

from agent.base.errors import AgentError

MAGIC = b"\x89unikprof\n"
VERSION = 1
SUFFIX = ".unikprof"
MAX_BLOCK = 16 << 20

_START = struct.Struct(f"<{len(MAGIC)}sH")
_CHECKSUM = struct.Struct("<I")
_HEAD = struct.Struct("<IBB")
OVERHEAD = _CHECKSUM.size + _HEAD.size
_PLAIN, _ZSTD = 0, 1

_MAX_WINDOW = 8 << 20
# Real recordings unpack to about twice their size.
_MAX_RATIO = 500
# zstd has no limit on output, but this much input cannot give more than 32 MiB.
_PIECE = 1024


class BlockKind(IntEnum):
    """Files store these numbers: add to them, and never reuse one."""

    HEADER = ord("H")
    MODULE = ord("M")
    FUNCTIONS = ord("N")
    FILES = ord("P")
    SAMPLES = ord("S")
    LINES = ord("L")
    FACTS = ord("F")
    RESET = ord("R")
    END = ord("E")


class CutShortError(Exception):
    """The stream ended inside a block, or before the end mark."""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class BlockWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._pending = [_START.pack(MAGIC, VERSION)]
        self._failure: OSError | None = None
        # Small tables, since the daemon has one writer for each guest.
        tuning = zstandard.ZstdCompressionParameters.from_level(
            3, window_log=17, hash_log=14, chain_log=14
        )
        self._packer = zstandard.ZstdCompressor(compression_params=tuning).compressobj()

    def add(self, kind: int, payload: bytes, packed: bool = True) -> None:
        if len(payload) > MAX_BLOCK:
            raise AgentError(f"cannot record {len(payload)} bytes at once: the limit is 16 MiB")
        if packed:
            payload = self._packer.compress(payload)
            payload += self._packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        body = _HEAD.pack(len(payload), kind, _ZSTD if packed else _PLAIN) + payload
        self._pending += _CHECKSUM.pack(zlib.crc32(body)), body

    def flush(self) -> None:
        """Once a write has failed, so does every later one: blocks after a gap would mislead."""
        data, self._pending = b"".join(self._pending), []
        if self._failure:
            raise self._failure.with_traceback(None)
        try:
            self._stream.write(data)
            self._stream.flush()
        except OSError as error:
            self._failure = error
            raise


def read_start(stream: Readable, source: str) -> bool:
    """Reads the magic and the version. False if something else is there."""
    start = stream.read(_START.size)
    if not start or not MAGIC.startswith(start[: len(MAGIC)]):
        return False
    # After a cut, the next recording's magic may stand where the version should.
    if len(start) < _START.size or MAGIC[0] in start[len(MAGIC) :]:
        raise CutShortError
    _, version = _START.unpack(start)
    if version > VERSION:
        raise AgentError(
            f"{source} is a version {version} recording, and this unikprof reads up to "
            f"version {VERSION}. Install a newer one"
        )
    return True


def read_block(stream: Readable) -> tuple[int, int, bytes]:
    """The next block's kind, codec and stored payload. ValueError means damage."""
    head = stream.read(OVERHEAD)
    if len(head) < OVERHEAD:
        raise CutShortError
    length, kind, codec = _HEAD.unpack_from(head, _CHECKSUM.size)
    if length > 2 * MAX_BLOCK:
        raise ValueError("a block is over the limit of 16 MiB")
    payload = stream.read(length)
    if len(payload) < length:
        raise CutShortError
    if _CHECKSUM.unpack_from(head)[0] != zlib.crc32(payload, zlib.crc32(head[_CHECKSUM.size :])):
        raise ValueError("a checksum is wrong")
    return kind, codec, payload


def read_blocks(stream: Readable) -> Iterator[tuple[int, bytes]]:
    """Each block's kind and unpacked payload, up to and including the end mark."""
    unpacker = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW).decompressobj()
    allowance = MAX_BLOCK
    kind = None
    while kind != BlockKind.END:
        kind, codec, payload = read_block(stream)
        allowance += _MAX_RATIO * len(payload)
        if codec == _ZSTD:
            payload = _unpack(unpacker, payload, min(allowance, MAX_BLOCK))
        elif codec != _PLAIN:
            continue
        allowance -= len(payload)
        yield kind, payload


def _unpack(unpacker: "zstandard.ZstdDecompressionObj", packed: bytes, limit: int) -> bytes:
    pieces = []
    try:
        for start in range(0, len(packed), _PIECE):
            pieces.append(unpacker.decompress(packed[start : start + _PIECE]))
            limit -= len(pieces[-1])
            if limit < 0:
                raise ValueError(f"a block unpacks to over 16 MiB, or {_MAX_RATIO} times its size")
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
    return b"".join(pieces)
