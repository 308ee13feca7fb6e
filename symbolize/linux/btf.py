"""Reads the layout of the kernel's structs from BTF, the description of its types that it keeps."""

import struct
from array import array
from collections.abc import Iterator

_HEADER = struct.Struct("<HBxIIIII")
_MAGIC, _VERSION = 0xEB9F, 1
_ARRAY, _STRUCT, _UNION = 3, 4, 5
_ALIASES = (8, 9, 10, 11, 18)  # typedef, volatile, const, restrict and a type's tag
# By kind: the words that follow a type's first three, once and for each of its members.
_EXTRA = {1: (1, 0), _ARRAY: (3, 0), _STRUCT: (0, 3), _UNION: (0, 3), 6: (0, 2), 13: (0, 2)}
_EXTRA |= {14: (1, 0), 15: (0, 3), 17: (1, 0), 19: (0, 3)}
_MAX_STEPS = 20_000  # in one search, since types may contain themselves
_MAX_NAMESAKES = 4
_MAX_NAME = 64


class Btf:
    """Whatever is damaged or absent is not found."""

    def __init__(self, data: bytes) -> None:
        header = _HEADER.unpack(data[: _HEADER.size].ljust(_HEADER.size, b"\0"))
        magic, version, start, types_at, types_size, strings_at, strings_size = header
        body = data[start:] if (magic, version) == (_MAGIC, _VERSION) else b""
        types = body[types_at : types_at + types_size]
        self._words = words = array("I", types[: len(types) & ~3])
        self._strings = body[strings_at : strings_at + strings_size]
        self._places = places = array("I")
        self._structs: dict[bytes, list[int]] = {}
        self._steps = 0
        extras = [_EXTRA.get(kind, (0, 0)) for kind in range(32)]
        at, end = 0, len(words)
        while at + 3 <= end:
            info = words[at + 1]
            once, each = extras[kind := info >> 24 & 31]
            if (following := at + 3 + once + each * (info & 0xFFFF)) > end:
                break
            places.append(at)
            if kind == _STRUCT:
                self._structs.setdefault(self._name(words[at]), []).append(at)
            at = following

    def size(self, name: str) -> int | None:
        return next((self._words[at + 2] for at in self._structs.get(name.encode(), ())), None)

    def bit_offset(self, path: str) -> int | None:
        """Of a member such as `file.f_path.dentry`, from the start of the outermost struct."""
        found = self._follow(path)
        return found[0] if found else None

    def length(self, path: str) -> int | None:
        """Of a member that is an array."""
        found = self._follow(path)
        at = self._resolve(found[1]) if found else None
        return self._words[at + 5] if at is not None and self._kind(at) == _ARRAY else None

    def _follow(self, path: str) -> tuple[int, int] | None:
        """The member's offset in bits, and its type."""
        outermost, *names = path.encode().split(b".")
        self._steps = _MAX_STEPS
        for start in self._structs.get(outermost, [])[:_MAX_NAMESAKES]:
            at: int | None = start
            total = type_id = 0
            for name in names:
                if not (member := self._member(at, name)):
                    break
                total, type_id = total + member[0], member[1]
                at = self._resolve(type_id)
            else:
                return total, type_id
        return None

    def _member(self, at: int | None, wanted: bytes) -> tuple[int, int] | None:
        """The members of an anonymous struct or union count as those of its parent."""
        pending = [(at, 0)]
        while pending and self._steps > 0:
            at, base = pending.pop()
            for name, type_id, offset in self._members(at):
                if name == wanted:
                    return base + offset, type_id
                if not name:
                    pending.append((self._resolve(type_id), base + offset))
        return None

    def _members(self, at: int | None) -> Iterator[tuple[bytes, int, int]]:
        if at is None or self._kind(at) not in (_STRUCT, _UNION):
            return
        words, info = self._words, self._words[at + 1]
        # With the top bit, an offset shares its word with the width of a bit field.
        mask = 0xFF_FFFF if info >> 31 else 0xFFFF_FFFF
        for member in range(at + 3, at + 3 + 3 * min(info & 0xFFFF, self._steps), 3):
            self._steps -= 1
            yield self._name(words[member]), words[member + 1], words[member + 2] & mask

    def _resolve(self, type_id: int) -> int | None:
        """Where the type is that this one is another name for."""
        while 0 < type_id <= len(self._places) and self._steps > 0:
            at = self._places[type_id - 1]
            if self._kind(at) not in _ALIASES:
                return at
            type_id = self._words[at + 2]
            self._steps -= 1
        return None

    def _kind(self, at: int) -> int:
        return self._words[at + 1] >> 24 & 31

    def _name(self, offset: int) -> bytes:
        return self._strings[offset : offset + _MAX_NAME].partition(b"\0")[0]
