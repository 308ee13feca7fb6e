"""Xen's trace and xenoprof rings, filled with anything."""

import struct
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from agent.targets.xen.counters.ledger import Ledger
from hypercall import xentrace_records as records
from hypercall.xenoprof import ENTRY, SAMPLE_RING, SampleRing
from hypercall.xentrace import TraceRing

repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=60)

words = st.integers(0, 2**32 - 1) | st.integers(0, 3)
events = st.sampled_from(
    [records.TRC_LOST_RECORDS, records.TRC_TRACE_WRAP_BUFFER, records.TRC_SCHED_CONTINUE_RUNNING]
) | st.builds(lambda bits: records.TRC_SCHED_RUNSTATE_CHANGE | bits & 0x330, st.integers(0, 0x330))


@st.composite
def trace_records(draw):
    """Well framed, with any subject and at any time that a TSC reaches in a century."""
    time = st.integers(0, 2**63 - 1) | st.integers(0, 1000)
    payload = struct.pack("<2IQ", draw(words), draw(words), draw(time))
    payload = payload[: draw(st.sampled_from([0, 4, 16]))]
    header = 1 << 31 | len(payload) // 4 << 28 | draw(events)
    return struct.pack("<IQ", header, draw(time)) + payload


@repeatable
@given(st.lists(trace_records() | st.binary(max_size=12), max_size=12).map(b"".join))
def test_a_trace_ring_cut_anywhere_gives_the_records_before_the_cut(data):
    whole = records.parse(data, 0)
    for length in range(len(data)):
        part = records.parse(data[:length], 0)
        assert part == whole[: len(part)]


@repeatable
@given(st.lists(st.tuples(trace_records(), st.integers(0, 1)), max_size=20))
def test_senseless_switches_give_no_negative_time_and_no_more_than_has_passed(entries):
    ledger = Ledger(cpus=2, start=0)
    for data, cpu in entries:
        ledger.add(records.parse(data, cpu))
    ledger.settle(2000)
    usages = ledger.take().values()
    assert all(min(usage[:9]) >= 0 for usage in usages)
    assert sum(usage.running for usage in usages) <= 2 * 2000


@repeatable
@given(words, words)
def test_any_trace_indexes_stay_inside_the_ring(consumed, produced):
    view = memoryview(bytearray(struct.pack("<2I", consumed, produced) + b"r" * 248))
    ring = TraceRing(0, SimpleNamespace(view=view, close=None))
    data, _ = ring.drain()
    assert set(data) <= set(b"r")
    assert ring.drain()[0] == b""


@repeatable
@given(words, words, words, st.binary(min_size=7 * ENTRY.size, max_size=7 * ENTRY.size))
def test_any_xenoprof_indexes_stay_inside_the_ring(head, tail, size, content):
    header = SAMPLE_RING.build(event_head=head, event_tail=tail, event_size=size)
    ring = SampleRing(memoryview(bytearray(header + content)))
    samples, lost = ring.drain()
    assert len(samples) <= min(size, 8)
    assert (lost, ring.drain()) == (0, ([], 0))
