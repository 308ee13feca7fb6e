"""Writes jitdump files."""

import struct


def header(magic=0x4A695444, machine=62, flags=0, padding=0):
    return struct.pack("<IIIIIIQQ", magic, 1, 40, machine, padding, 7, 0, flags)


def record(kind, time, body):
    return struct.pack("<IIQ", kind, 16 + len(body), time) + body


def load(time, index, address, name, code):
    fields = struct.pack("<IIQQQQ", 7, 7, address, address, len(code), index)
    return record(0, time, fields + name + b"\0" + code)


def move(time, index, old, new, size):
    return record(1, time, struct.pack("<IIQQQQQ", 7, 7, new, old, new, size, index))


def debug_info(time, address, entries):
    """Each entry is an offset, a file and a line."""
    lines = (
        struct.pack("<QII", address + at, line, 0) + file + b"\0" for at, file, line in entries
    )
    return record(2, time, struct.pack("<QQ", address, len(entries)) + b"".join(lines))


FIRST, SECOND = 0x7F00_0000_0FF0, 0x7F00_0000_8000

# `parse` straddles a page, and moves at time 300. `render` later takes its old place.
HISTORY = b"".join(
    [
        header(),
        debug_info(100, FIRST, [(0, b"app.js", 3), (8, b"\xff", 4), (20, b"lib.js", 70)]),
        load(100, 1, FIRST, b"parse", b"\x90" * 31 + b"\xc3"),
        record(4, 200, bytes(24)),
        move(300, 1, FIRST, SECOND, 32),
        load(400, 2, FIRST, b"render", b"\xf4" * 15 + b"\xc3"),
        record(3, 500, b""),
    ]
)
