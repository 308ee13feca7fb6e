"""Describes the part of a C struct that we use."""

from typing import Any

from construct import Construct, Default, Padded, Padding, Struct


class Layout:
    """Fields of a C struct, as `name=(offset, type)`. Whatever lies between them is zero.

    `c_type` and the field names are those of Xen's public headers, against which a test checks
    every layout. A double underscore in a name stands for a dot.
    """

    def __init__(self, c_type: str, size: int, /, **fields: tuple[int, Construct]) -> None:
        self.c_type = c_type
        self.size = size
        self.fields = fields
        members, position = [], 0
        for name, (offset, kind) in sorted(fields.items(), key=lambda field: field[1][0]):
            zero = kind.parse(bytes(kind.sizeof()))
            members += [Padding(offset - position), name / Default(kind, zero)]
            position = offset + kind.sizeof()
        self._struct = Padded(size, Struct(*members))

    def offset(self, name: str) -> int:
        return self.fields[name][0]

    def build(self, **values: object) -> bytes:
        """The struct's bytes. A field that is not given is zero."""
        return self._struct.build(values)

    def parse(self, data: bytes | memoryview) -> Any:
        return self._struct.parse(data[: self.size])
