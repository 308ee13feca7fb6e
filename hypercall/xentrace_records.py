# cython: language_level=3
"""Decodes the scheduler's trace records.

A record is a 32-bit header (the event in bits 0 to 27, the number of payload words in bits 28 to
30, and in bit 31 whether a TSC comes first), then the TSC and the payload.
"""

import struct
from enum import IntEnum
from typing import Any

import cython

TRC_LOST_RECORDS = 0x0001F001
TRC_TRACE_WRAP_BUFFER = 0x0001F002
TRC_SCHED_RUNSTATE_CHANGE = 0x00021001  # with the old state in bits 8 and 9, the new in 4 and 5
TRC_SCHED_CONTINUE_RUNNING = 0x00021002


class Runstate(IntEnum):
    RUNNING = 0
    RUNNABLE = 1
    BLOCKED = 2
    OFFLINE = 3


Record = tuple[int, int, int, Any]
"""The TSC, the CPU, a kind and a value.

A kind below `LOST` is a `change` of state, and its value is a `vcpu_key`. The value of `LOST`
is the TSC up to which this CPU's records are missing.
"""
STILL_RUNNING = 0
LOST = 16


def change(old: int, new: int) -> int:
    return old << 2 | new


def vcpu_key(domain_id: int, vcpu: int) -> int:
    return domain_id << 16 | vcpu


def parse(data: bytes, cpu: int) -> list[Record]:
    """A ring's records, without those of other events. Damage ends the list early."""
    state_change: cython.uint = TRC_SCHED_RUNSTATE_CHANGE
    still_running: cython.uint = TRC_SCHED_CONTINUE_RUNNING
    lost: cython.uint = TRC_LOST_RECORDS
    start: cython.p_const_char = data
    words = cython.cast(cython.p_const_uint, start)
    count: cython.Py_ssize_t = len(data) // 4
    records: list[Record] = []
    end: cython.Py_ssize_t = 0
    while end < count:
        at: cython.Py_ssize_t = end
        header: cython.uint = words[at]
        event: cython.uint = header & 0x0FFFFFFF
        payload: cython.uint = header >> 28 & 7
        end += 1 + 2 * (header >> 31) + payload
        if end > count or not header >> 31 or not payload:
            continue
        tsc: cython.ulonglong = words[at + 2]
        tsc = tsc << 32 | words[at + 1]
        if event & ~0x330 == state_change:
            records.append((tsc, cpu, (event >> 6 & 12) | (event >> 4 & 3), words[at + 3]))
        elif event == still_running:
            records.append((tsc, cpu, STILL_RUNNING, words[at + 3]))
        elif event == lost and payload == 4:
            records += _loss(data[4 * at + 16 : 4 * end], tsc, cpu)
    return records


def _loss(details: bytes, tsc: int, cpu: int) -> list[Record]:
    """`details` are the domain and vCPU that run now, and the TSC of the first record lost."""
    domain_id, vcpu, first = struct.unpack("<HHQ", details)
    return [(first, cpu, LOST, tsc), (tsc, cpu, STILL_RUNNING, vcpu_key(domain_id, vcpu))]
