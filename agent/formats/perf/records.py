"""The records of perf.data, and the features that describe a run."""

import os
import struct
from collections.abc import Sequence
from pathlib import PurePath

from agent.base.text import printable
from agent.formats.perf import structs
from agent.formats.perf.elf import Elf
from agent.recording.facts import CPU_TIME, Header
from symbolize.elf.writer import FIRST_OFFSET

_COMM, _SAMPLE, _MMAP2, _LOST_SAMPLES = 3, 9, 10, 13
_HEADER_ATTR, _FINISHED_ROUND, _HEADER_FEATURE = 64, 68, 80
_HOSTNAME, _OS_RELEASE, _VERSION, _ARCH, _CPU_COUNT, _COMMAND_LINE, _EVENTS = 3, 4, 5, 6, 7, 11, 12

# Samples are marked as user mode: perf's guest modes show only under `perf kvm`.
_USER, _HAS_BUILD_ID = 2, 0x4000
_USER_CONTEXT = -512 % (1 << 64)
_SOFTWARE, _RAW = 1, 4
# IP, TID, TIME, CALLCHAIN, CPU, PERIOD and IDENTIFIER
_SAMPLE_TYPE = 0x101A7
# exclude_kernel, exclude_hv, mmap, comm, freq, sample_id_all and mmap2
_ATTR_FLAGS = sum(1 << bit for bit in (5, 6, 8, 9, 10, 18, 23))
_READ_EXECUTE, _MAP_PRIVATE = 5, 2
# A record's size is a u16, and in a pipe each feature is one record.
_TEXT_LIMIT, _COMMAND_LINE_LIMIT = 1024, 32768

# There are millions of samples, so `struct` packs them.
# header, event id, ip, pid, tid, time, cpu, period
_SAMPLE_START = struct.Struct("<IHHQQIIQI4xQ")
# number of entries, then the first: whose addresses follow
_CHAIN_START = struct.Struct("<QQ")

_HEADER_SIZE = structs.RECORD_HEADER.sizeof()
# The size of a sample without its frames.
SAMPLE_BASE = _SAMPLE_START.size + _CHAIN_START.size
FINISHED_ROUND = structs.RECORD_HEADER.build(
    {"type": _FINISHED_ROUND, "misc": 0, "size": _HEADER_SIZE}
)


def event_id(event: int) -> int:
    """perf takes id 0 for none."""
    return event + 1


def attr(header: Header, event: int) -> bytes:
    kind, config = (_SOFTWARE, 0) if header.events[event] == CPU_TIME else (_RAW, event)
    fields = {"type": kind, "config": config, "sample_freq": header.frequency}
    return structs.ATTR.build(fields | {"sample_type": _SAMPLE_TYPE, "flags": _ATTR_FLAGS})


def features(header: Header) -> dict[int, bytes]:
    """What `perf report --header` shows, by feature number."""
    version = f"unikprof {header.agent_version}"
    if header.simulated:
        version += " (simulated run)"
    xen = f" on Xen {header.xen_version}" if header.xen_version else ""
    cpus = max(header.host_cpus, header.vcpus)
    return {
        _HOSTNAME: _string(header.host),
        _OS_RELEASE: _string(header.host_release + xen),
        _VERSION: _string("; ".join([version, *header.notes])),
        _ARCH: _string("x86_64"),
        _CPU_COUNT: struct.pack("<II", cpus, cpus),
        _COMMAND_LINE: _command_line(header.command_line),
        _EVENTS: _event_names(header),
    }


def pipe_header(header: Header) -> bytes:
    """perf's end-of-features record is left out, since its number differs between versions."""
    attrs = (
        _record(_HEADER_ATTR, 0, attr(header, event) + struct.pack("<Q", event_id(event)))
        for event in range(len(header.events))
    )
    described = (
        _record(_HEADER_FEATURE, 0, struct.pack("<Q", number) + payload)
        for number, payload in features(header).items()
    )
    return b"".join([structs.PIPE_HEADER.build({}), *attrs, *described])


def comm(pid: int, tid: int, name: str) -> bytes:
    ids = structs.COMM.build({"pid": pid, "tid": tid})
    return _record(
        _COMM, 0, ids + _padded(printable(name)[:_TEXT_LIMIT].encode()) + _sample_id(pid, tid, 0)
    )


def mmap(pid: int, time: int, start: int, elf: Elf, path: PurePath) -> bytes:
    """Maps the code of a generated ELF file."""
    fields = {
        "pid": pid,
        "tid": pid,
        "address": start,
        "length": elf.size,
        "file_offset": FIRST_OFFSET,
        "build_id": elf.build_id,
        "protection": _READ_EXECUTE,
        "flags": _MAP_PRIVATE,
    }
    body = structs.MMAP2.build(fields) + _padded(os.fsencode(path)) + _sample_id(pid, pid, time)
    return _record(_MMAP2, _USER | _HAS_BUILD_ID, body)


def lost_samples(pid: int, time: int, count: int) -> bytes:
    return _record(_LOST_SAMPLES, 0, struct.pack("<Q", count) + _sample_id(pid, pid, time))


def chain(frames: bytes) -> tuple[int, bytes]:
    """The sampled address and the call chain, from little-endian u64 addresses, leaf first."""
    start = _CHAIN_START.pack(len(frames) // 8 + 1, _USER_CONTEXT)
    return int.from_bytes(frames[:8], "little"), start + frames


def sample(
    source: tuple[int, int, int, int], time: int, period: int, stack: tuple[int, bytes]
) -> bytes:
    """`source` is the event, pid, tid and CPU. `stack` comes from `chain`."""
    event, pid, tid, cpu = source
    ip, calls = stack
    size = _SAMPLE_START.size + len(calls)
    start = _SAMPLE_START.pack(
        _SAMPLE, _USER, size, event_id(event), ip, pid, tid, time, cpu, period
    )
    return start + calls


def _record(kind: int, misc: int, body: bytes) -> bytes:
    size = _HEADER_SIZE + len(body)
    return structs.RECORD_HEADER.build({"type": kind, "misc": misc, "size": size}) + body


def _sample_id(pid: int, tid: int, time: int) -> bytes:
    return structs.SAMPLE_ID.build({"pid": pid, "tid": tid, "time": time, "id": event_id(0)})


def _padded(data: bytes) -> bytes:
    return data + bytes(8 - len(data) % 8)


def _string(text: str) -> bytes:
    data = _padded(printable(text)[:_TEXT_LIMIT].encode())
    return struct.pack("<I", len(data)) + data


def _command_line(words: Sequence[str]) -> bytes:
    strings, size = [], 0
    for word in words:
        strings.append(_string(word))
        size += len(strings[-1])
        if size > _COMMAND_LINE_LIMIT:
            break
    return struct.pack("<I", len(strings)) + b"".join(strings)


def _event_names(header: Header) -> bytes:
    """perf shows the event's name above each report and in each line of a script."""
    mark = "simulated-" if header.simulated else ""
    entries = (
        attr(header, event)
        + struct.pack("<I", 1)
        + _string(mark + name)
        + struct.pack("<Q", event_id(event))
        for event, name in enumerate(header.events)
    )
    return struct.pack("<II", len(header.events), structs.ATTR_SIZE) + b"".join(entries)
