"""The container: what is written comes back, and bad files get a clear answer."""

import errno
import io
import os
import random
import re
import struct
import threading
import zlib
from array import array
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.base.errors import AgentError
from agent.profile.counters import counters
from agent.profile.load import load_profile
from agent.recording import blocks, columns, joined
from agent.recording.blocks import BlockKind, BlockWriter
from agent.recording.facts import Sample
from agent.recording.outline import outlines
from agent.recording.recorder import Recorder
from tests.agent.recordings import (
    PERIOD,
    STARTED,
    Stack,
    make_batch,
    make_header,
    make_recording,
    render,
)
from tests.agent.rows import rows_of

VERSION_1 = Path(__file__).with_name("version-1.unikprof")
U64 = st.integers(0, 2**64 - 1)


def load(data):
    return load_profile([io.BytesIO(data)])


def blocks_of(data):
    stream = io.BytesIO(data)
    blocks.read_start(stream, "")
    return [(kind, payload, stream.tell()) for kind, payload in blocks.read_blocks(stream)]


def assemble(content):
    stream = io.BytesIO()
    writer = BlockWriter(stream)
    for kind, payload, *_ in content:
        writer.add(kind, payload, packed=kind not in (BlockKind.HEADER, BlockKind.END))
    writer.flush()
    return stream.getvalue()


def test_a_version_1_recording_still_opens():
    profile = load_profile([VERSION_1])
    assert sorted(render(profile, "folded", idle=True, lines=True).decode().splitlines()) == [
        "[simulated];[cpu-time];[idle] 6000048",
        "[simulated];[cpu-time];[truncated: no unwind information];"
        "Server.handle (main.ml:21) 4000022",
        "[simulated];[cpu-time];main (main.c:11);0xdeadbeef000 2000022",
        "[simulated];[cpu-time];main (main.c:11);Server.handle (main.ml:21);checksum (main.c:33);"
        "inlined_helper (helper.h:7, inlined) 10000020",
        "[simulated];[cycles];[xen];do_softirq (main.c:11) 2000020",
    ]
    assert [row.time for row in rows_of(profile, idle=True)] == [n * PERIOD for n in range(24)]
    assert [row.weight - PERIOD for row in rows_of(profile, idle=True)] == [*range(12)] * 2
    assert (profile.started, profile.tally.ticks, profile.tally.pauses) == (
        STARTED,
        24,
        {20479: 16},
    )
    assert profile.notes == ["a note in the header"]
    assert counters(profile) == [("vCPU 0", "cycles", "", "simulated", 1234)]
    assert outlines(VERSION_1) == [("mirage-web", 7, STARTED, STARTED + 24 * PERIOD)]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 2**60),
            st.integers(0, 2**32),
            U64,
            st.booleans(),
            st.integers(0, 127),
            st.lists(U64 | st.integers(0, 3), max_size=6),
        ),
        max_size=12,
    )
)
def test_any_samples_come_back_in_time_order(rows):
    stream = io.BytesIO()
    recorder = Recorder(stream, make_header())
    for time, thread, weight, idle, end, stack in rows:
        sample = Sample(time, thread, weight, 0, idle, end, array("Q", stack).tobytes())
        recorder.add(make_batch([sample._replace(idle=True)])._replace(samples=[sample]))
    recorder.finish()
    profile = load(stream.getvalue())
    found = [
        (
            *(row.time, profile.threads[row.thread].number, row.weight, row.idle, row.end),
            [profile.locations[index].address for index in profile.stack(row.stack)],
        )
        for row in rows_of(profile, idle=True)
    ]
    assert found == sorted(rows, key=lambda row: row[0])


def test_cut_at_any_byte_it_gives_every_whole_block_and_says_so():
    data = make_recording([Stack("a;b", 3), Stack("a;c", 3), Stack("d", 3)], batch_size=2)
    content = blocks_of(data)
    batch_ends = [end for kind, _, end in content if kind == BlockKind.SAMPLES]
    for length in range(content[0][2]):
        with pytest.raises(AgentError, match="cut short" if length else "not a unikprof"):
            load(data[:length])
    for length in range(content[0][2], len(data)):
        profile = load(data[:length])
        assert len(profile.samples.times) == min(2 * sum(end <= length for end in batch_ends), 9)
        assert "is cut short" in profile.notes[0]
    assert load(data).notes == []


def test_no_changed_byte_goes_unnoticed():
    data = make_recording([Stack("a;b", 3), Stack("a;c", 3)], batch_size=2)
    whole = list(rows_of(load(data)))
    for index in range(blocks_of(data)[0][2], len(data)):
        profile = load(data[:index] + bytes([data[index] ^ 0x10]) + data[index + 1 :])
        assert "damaged" in profile.notes[0] or "cut short" in profile.notes[0]
        found = list(rows_of(profile))
        assert found == whole[: len(found)]


def test_a_newer_version_is_named():
    data = make_recording(["a"]).replace(blocks.MAGIC + b"\1\0", blocks.MAGIC + b"\2\0")
    with pytest.raises(AgentError, match=r"version 2 recording.*Install a newer"):
        load(data)


def test_what_later_releases_add_is_skipped():
    content = []
    for kind, payload, _ in blocks_of(make_recording([Stack("a;b", 3)])):
        if kind in (BlockKind.HEADER, BlockKind.MODULE):
            payload = payload[:-1] + b',"later":[1]}'
        elif kind == BlockKind.FUNCTIONS:
            payload = payload.replace(b"]", b',"later"]')
        elif kind == BlockKind.SAMPLES:
            tally, *rest = columns.unpack(payload)
            payload = columns.pack([tally + array("Q", [5]), *rest, array("Q", [1, 2])])
        content += [(kind, payload), (ord("z"), b"later")]
    profile = load(assemble(content[:-1]))
    assert (render(profile, "folded"), profile.notes, profile.tally.ticks) == (
        b"a;b 3000000\n",
        [],
        3,
    )


def test_recordings_joined_end_to_end_are_read_from_a_pipe():
    data = make_recording([Stack("a", 2)]) + make_recording(["a"], started=STARTED + 10**9)
    read_end, write_end = os.pipe()

    def trickle():
        with open(write_end, "wb", buffering=0) as pipe:  # noqa: PTH123
            for start in range(0, len(data), 7):
                pipe.write(data[start : start + 7])

    writer = threading.Thread(target=trickle)
    writer.start()
    with open(read_end, "rb") as pipe:  # noqa: PTH123
        assert render(load_profile([pipe]), "folded") == b"a 3000000\n"
    writer.join()


class Pipe:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


FIRST = make_recording([Stack("a;b", 3), Stack("a;c", 3)], batch_size=2)
BEHIND = make_recording([Stack("behind", 2)], name="db", started=STARTED + 10**9)


def samples_behind(profile):
    return sum(profile.threads[row.thread].name == "db" for row in rows_of(profile))


def test_what_is_joined_behind_a_cut_at_any_byte_is_read(tmp_path):
    batch_ends = [end for kind, _, end in blocks_of(FIRST) if kind == BlockKind.SAMPLES]
    for length in range(1, len(FIRST)):
        data = BEHIND + FIRST[:length] + BEHIND + BEHIND
        profile = load_profile([Pipe(data)])
        assert samples_behind(profile) == 6
        assert len(profile.samples.times) >= 6 + 2 * sum(end <= length for end in batch_ends)
        (note,) = profile.notes
        assert re.search("(cut short|no readable header); reading went on", note)
        (tmp_path / "joined").write_bytes(data)
        found = [part.ended for part in outlines(tmp_path / "joined") if part.name == "db"]
        ended = STARTED + 10**9 + 2 * PERIOD
        # Less than a magic looks like the first recording's own tail, so its end is unknown.
        assert found == [ended if length >= len(blocks.MAGIC) else None, ended, ended]


def test_what_is_joined_behind_any_changed_byte_is_read():
    version = range(len(blocks.MAGIC), len(blocks.MAGIC) + 2)
    for index in set(range(len(FIRST))).difference(version):
        data = FIRST[:index] + bytes([FIRST[index] ^ 0x10]) + FIRST[index + 1 :]
        profile = load_profile([Pipe(data + BEHIND)])
        assert samples_behind(profile) == 2
        assert "reading went on" in profile.notes[0]


def test_a_block_that_lacks_only_the_first_byte_of_the_magic_hides_no_recording():
    cut = assemble(blocks_of(FIRST)[:1]) + stored_block(ord("z"), 0, b"later\x89")[:-1]
    assert samples_behind(load(cut + BEHIND)) == 2


def test_a_magic_is_found_across_the_chunks_of_a_search(monkeypatch):
    monkeypatch.setattr(joined, "_CHUNK", 1)
    for gap in range(13, 30):
        data = FIRST + bytes(gap) + BEHIND
        assert samples_behind(load(data)) == 2
        assert list(joined.starts_in(io.BytesIO(data))) == [0, len(FIRST) + gap]


@pytest.mark.parametrize(
    "filler",
    [bytes(22), FIRST[:12] + struct.pack("<IIBB", 0, 1 << 20, 0, 0)],
    ids=["zeros", "starts"],
)
def test_the_search_for_a_recording_is_bounded_and_says_so(monkeypatch, filler):
    monkeypatch.setattr(joined, "MAX_SEARCH", 50_000)
    assert any("was searched for" in note for note in load(FIRST + filler * 5000).notes)


def test_nothing_is_written_after_a_failed_write():
    class FullOnce(io.BytesIO):
        full = False

        def write(self, data):
            if self.full:
                self.full = False
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    stream, batch = FullOnce(), make_batch([Sample(0, 0, 1, 0, False, 0, bytes(8))])
    recorder = Recorder(stream, make_header())
    recorder.add(batch)
    stream.full = True
    for _ in range(2):
        with pytest.raises(OSError, match="No space"):
            recorder.add(batch)
    assert len(load(stream.getvalue()).samples.times) == 1


def stored_block(kind, codec, payload, length=None):
    body = struct.pack("<IBB", len(payload) if length is None else length, kind, codec) + payload
    return struct.pack("<I", zlib.crc32(body)) + body


def test_hostile_sizes_are_refused():
    start = assemble(blocks_of(make_recording([]))[:1])
    bomb = zstandard.compress(bytes(40 << 20), 1)
    assert "unpacks to over" in load(start + stored_block(BlockKind.SAMPLES, 1, bomb)).notes[0]
    assert (
        "over the limit"
        in load(start + stored_block(BlockKind.SAMPLES, 0, b"", 2**32 - 1)).notes[0]
    )
    assert "nested" in load(start + stored_block(BlockKind.FACTS, 0, b"[" * 100_000)).notes[0]
    tower = [[0] * 6, [], [], *[[0]] * 5, [1] * 9000, [1] * 9000, [], [], [], []]
    payload = columns.pack(array("Q", column) for column in tower)
    assert "deeper than 8192" in load(start + stored_block(BlockKind.SAMPLES, 0, payload)).notes[0]


def test_malformed_blocks_with_right_checksums_break_no_view():
    content, chance, damaged = blocks_of(VERSION_1.read_bytes()), random.Random(1), 0
    for _ in range(200):
        index = chance.randrange(len(content))
        payload = bytearray(content[index][1] or b"\0")
        for _ in range(chance.randint(1, 2)):
            payload[chance.randrange(len(payload))] = chance.choice(b'\0\1\2\x7f\x80\xff-9"[,e')
        changed = [*content[:index], (content[index][0], bytes(payload)), *content[index + 1 :]]
        try:
            profile = load(assemble(changed))
        except AgentError:
            assert index == 0
            continue
        damaged += bool(profile.runs[0].damage)
        for name in ("text", "json", "folded", "svg", "html"):
            render(profile, name, lines=True, idle=True)
    assert 40 < damaged < 180
