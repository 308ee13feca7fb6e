"""Writes Lwt traces as mirage-profile does."""

import struct
import uuid

BIND, TASK = 2, 1
_HEADER_SIZE = 30
_UUID = uuid.UUID("05883b8d-521a-487b-b397-456ab150680c").bytes
_BOOT_TIME = 7_000_000_000


def _event(time, number, layout, *fields, text=None):
    if isinstance(text, str):
        text = text.encode()
    tail = b"" if text is None else text + b"\0"
    return struct.pack(f"<QB{layout}", _BOOT_TIME + time, number, *fields) + tail


def creates(time, parent, child, kind=BIND):
    return _event(time, 0, "qqB", parent, child, kind)


def reads(time, reader, source):
    return _event(time, 1, "qq", reader, source)


def fulfills(time, thread, promise):
    return _event(time, 2, "qq", thread, promise)


def fails(time, thread, promise, message):
    return _event(time, 3, "qq", thread, promise, text=message)


def becomes(time, old, new):
    return _event(time, 4, "qq", old, new)


def label(time, thread, text):
    return _event(time, 5, "q", thread, text=text)


def increase(time, thread, amount, name):
    return _event(time, 6, "qq", thread, amount, text=name)


def switch(time, thread):
    return _event(time, 7, "q", thread)


def gc(time, duration):
    return _event(time, 8, "Q", duration)


def signal(time, receiver, source):
    return _event(time, 9, "qq", receiver, source)


def try_read(time, thread, source):
    return _event(time, 10, "qq", thread, source)


def counter(time, thread, value, name):
    return _event(time, 11, "qq", thread, value, text=name)


def packet(number, events, size=None):
    content = b"".join(events)
    used = _HEADER_SIZE + len(content)
    size = size or used + 16
    header = struct.pack("<I16sIHI", 0xC1FC1FC1, _UUID, size * 8, number % 65536, used * 8)
    # What follows the content is left over from the ring's previous turn.
    return (header + content).ljust(size, b"\xee")


def ring(events, size, first_number=0):
    """Four packets of `size` bytes, in which new events overwrite the oldest packet."""
    packets, number = [(index, []) for index in range(4)], 0
    packets[0] = (first_number, [])
    for event in events:
        if _HEADER_SIZE + sum(map(len, packets[number % 4][1])) + len(event) >= size:
            number += 1
            packets[number % 4] = (first_number + number, [])
        packets[number % 4][1].append(event)
    return b"".join(packet(count, content, size) for count, content in packets)


# Task 0 starts a read (1) and a handler (2), which later continues as task 3.
SERVER = [
    switch(0, 0),
    creates(1_000, 0, 1, TASK),
    label(1_000, 1, "read"),
    creates(2_000, 0, 2),
    label(2_000, 2, "handler"),
    switch(3_000, -1),
    fulfills(50_000, -1, 1),
    reads(50_000, 2, 1),
    gc(58_000, 5_000),
    increase(59_000, 2, 1460, "bytes"),
    creates(60_000, 2, 3, TASK),
    becomes(60_000, 2, 3),
    switch(61_000, -1),
    fails(90_000, -1, 3, "Timeout"),
    switch(100_000, -1),
]
