"""The container of a mirage-profile trace: a ring of CTF 1.8 packets, each full of events.

An event is a time, a type and that type's fields. It has no length, so nothing in a packet can be
read after a damaged event. The next packet starts afresh.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from construct import Bytes, Int16ul, Int32ul, Struct

from agent.base.errors import AgentError
from agent.profile.importers.lwt_trace import MAGIC

# Events take about twenty times their size in memory.
MAX_FILE_SIZE = 128 << 20

_PACKET_HEADER = Struct(
    "magic" / Bytes(len(MAGIC)),
    "size_bits" / Int32ul,
    "counter" / Int16ul,
    "content_bits" / Int32ul,
).compile()
_PACKET_HEADER_SIZE = _PACKET_HEADER.sizeof()
# There are millions of events, so `struct` reads them. Each starts with its time and type.
_EVENT_HEADER = struct.Struct("<QB")
_COUNTER_RANGE = 1 << 16


class Op(IntEnum):
    CREATES = 0
    READS = 1
    FULFILLS = 2
    FAILS = 3
    BECOMES = 4
    LABEL = 5
    INCREASE = 6
    SWITCH = 7
    GC = 8
    SIGNAL = 9
    TRY_READ = 10
    COUNTER = 11


_FIELDS = dict.fromkeys(Op, struct.Struct("<qq")) | {
    Op.CREATES: struct.Struct("<qqB"),
    Op.LABEL: struct.Struct("<q"),
    Op.SWITCH: struct.Struct("<q"),
    Op.GC: struct.Struct("<Q"),
}
_ENDS_IN_TEXT = {Op.FAILS, Op.LABEL, Op.INCREASE, Op.COUNTER}


class Event(NamedTuple):
    time: int
    op: Op
    fields: tuple[int, ...]
    text: str


class Ring(NamedTuple):
    name: str
    events: list[Event]
    """Oldest first. Never empty."""
    notes: list[str]
    """What is missing from the trace, and why."""


class _Packet(NamedTuple):
    counter: int
    start: int
    end: int


def read_ring(path: Path) -> Ring:
    if path.stat().st_size > MAX_FILE_SIZE:
        raise AgentError(
            f"{path} is over the limit of {MAX_FILE_SIZE >> 20} MiB for an Lwt trace. "
            "Trace into a smaller buffer"
        )
    data = path.read_bytes()
    notes: list[str] = []
    packets = _oldest_first(list(_packets(data, notes)))
    events = [event for packet in packets for event in _events(data, packet, notes)]
    if not events:
        cause = notes[0] if notes else "Was tracing started before the buffer was saved?"
        raise AgentError(f"{path}: the Lwt trace holds no events. {cause}")
    if packets[0].counter:
        notes.insert(0, "The ring wrapped, so the oldest events were overwritten.")
    return Ring(path.name, events, notes)


def _packets(data: bytes, notes: list[str]) -> Iterator[_Packet]:
    """Yield the packets that have content, in file order."""
    offset = 0
    while offset < len(data):
        start = offset + _PACKET_HEADER_SIZE
        if start > len(data):
            notes.append(f"The file is cut short in the packet header at byte {offset}.")
            return
        header = _PACKET_HEADER.parse(data[offset:start])
        size_bits, content_bits = header.size_bits, header.content_bits
        if header.magic != MAGIC or not _PACKET_HEADER_SIZE * 8 <= content_bits <= size_bits:
            notes.append(f"The packet header at byte {offset} is damaged; its events are left out.")
            offset = data.find(MAGIC, offset + 1)
            if offset < 0:
                return
            continue
        end = offset + content_bits // 8
        if end > len(data):
            notes.append(f"The file is cut short in the packet at byte {offset}.")
        if end > start:
            yield _Packet(header.counter, start, min(end, len(data)))
        offset += size_bits // 8


def _oldest_first(packets: list[_Packet]) -> list[_Packet]:
    """The counter wraps too, so the oldest packet is the one after its widest gap."""
    packets = sorted(packets)
    oldest = max(
        range(len(packets)),
        key=lambda i: (packets[i].counter - packets[i - 1].counter) % _COUNTER_RANGE,
        default=0,
    )
    return packets[oldest:] + packets[:oldest]


def _events(data: bytes, packet: _Packet, notes: list[str]) -> Iterator[Event]:
    content = data[packet.start : packet.end]
    offset = 0
    while offset < len(content):
        try:
            event, offset = _event_at(content, offset)
        except (struct.error, ValueError):
            notes.append(
                f"The event at byte {packet.start + offset} is damaged or of an unknown type; "
                "the rest of its packet is left out."
            )
            return
        yield event


def _event_at(content: bytes, offset: int) -> tuple[Event, int]:
    time, number = _EVENT_HEADER.unpack_from(content, offset)
    op = Op(number)
    offset += _EVENT_HEADER.size
    fields = _FIELDS[op].unpack_from(content, offset)
    offset += _FIELDS[op].size
    if op not in _ENDS_IN_TEXT:
        return Event(time, op, fields, ""), offset
    end = content.index(0, offset)
    return Event(time, op, fields, content[offset:end].decode(errors="backslashreplace")), end + 1
