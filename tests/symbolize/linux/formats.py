"""Writes kallsyms and BTF, as the kernel's build does."""

import random
import struct
from itertools import accumulate

_TOKENS = {1: "sys_", 2: "filler_", 200: "__"}


def _padded(data, alignment=8):
    return data + bytes(-len(data) % alignment)


def _packed(name):
    for number, text in _TOKENS.items():
        name = name.replace(text, chr(number))
    size = len(name)
    prefix = [size] if size < 128 else [size & 127 | 128, size >> 7]
    return bytes(prefix) + name.encode("latin-1")


def kallsyms(symbols, place, version):
    """`symbols` are (address, letter and name), in order. The table will lie at `place`."""
    alignment = 4 if version >= (7, 0) else 8
    names = [_packed(name) for _, name in symbols]
    markers = [0, *accumulate(map(len, names))][:-1][::256]
    tokens = [_TOKENS.get(n, chr(n) if 32 < n < 127 else "").encode() + b"\0" for n in range(256)]
    parts = [
        struct.pack("<I", len(names)),
        b"".join(names),
        struct.pack(f"<{len(markers)}I", *markers),
        b"".join(n.to_bytes(3, "big") for n in range(len(names))) if version == (6, 2) else b"",
        b"".join(tokens),
        struct.pack("<256H", 0, *accumulate(map(len, tokens[:-1]))),
    ]
    table = b"".join(_padded(part, alignment) for part in parts)
    addresses = [address for address, _ in symbols]
    origin = min(address for address in addresses if address >> 63)
    if version >= (7, 0):
        offsets = [address - (place + len(table) + 4 * n) for n, address in enumerate(addresses)]
    elif version >= (6, 15):
        offsets = [address - origin for address in addresses]
    else:
        offsets = [origin - 1 - address if address >> 63 else address for address in addresses]
    rest = _padded(struct.pack(f"<{len(offsets)}i", *offsets))
    rest += struct.pack("<Q", origin) if version < (7, 0) else b""
    return table + rest if version >= (6, 4) else rest + table


class Types:
    """Structs whose members are in an order that the seed chooses.

    A member is a word, `name:4` bytes, `name:bit`, `name[15]` words, or `name:struct`. One with no
    name is anonymous. Those of the structs in `ordered` stay as they are given.
    """

    def __init__(self, structs, seed=0, ordered=()):
        self.sizes, self._members, self._ids = {}, {}, {}
        self._strings, self._types = bytearray(1), []
        self._word = self._add("long", 1, 0, 8, 64)
        for name, text in structs.items():
            members = text.split()
            if name not in ordered:
                random.Random(seed).shuffle(members)
            self._add_struct(name, members)

    def offset(self, path):
        outer, *names = path.split(".")
        total = 0
        for name in names:
            offset, outer = self._members[outer][name]
            total += offset
        return total

    def btf(self):
        types = b"".join(self._types)
        sizes = 24, 0, len(types), len(types), len(self._strings)
        return struct.pack("<HBxIIIII", 0xEB9F, 1, *sizes) + types + self._strings

    def _add_struct(self, name, members):
        words, size, found = [], 0, {}
        for member in members:
            member, _, kind = member.partition(":")
            member, _, count = member.rstrip("]").partition("[")
            type_id, length, bits = self._word, int(kind) if kind.isdigit() else 8, 0
            if count:
                type_id = self._add("", 3, 0, 0, self._word, self._word, int(count))
                length = 8 * int(count)
            elif kind == "bit":
                bits = 1 << 24 | 3
            elif kind in self._ids:
                type_id, length = self._add(f"{kind}_t", 8, 0, self._ids[kind]), self.sizes[kind]
            words += [self._string(member), type_id, 8 * size + bits]
            if member:
                found[member] = size, kind
            else:
                found |= {n: (size + at, k) for n, (at, k) in self._members[kind].items()}
            size += length + -length % 8
        self._members[name], self.sizes[name] = found, size
        self._ids[name] = self._add(name, 128 | 4, len(members), size, *words)

    def _add(self, name, kind, count, *words):
        head = self._string(name), kind << 24 | count
        self._types.append(struct.pack(f"<{2 + len(words)}I", *head, *words))
        return len(self._types)

    def _string(self, text):
        if not text:
            return 0
        self._strings += text.encode() + b"\0"
        return len(self._strings) - len(text) - 1
