"""A condensed profile stays small whatever its stacks, and still counts every sample."""

import io
import random
from collections import Counter

import pytest

from agent.formats import Options
from agent.formats.folded import piece_writer
from agent.profile import code_table, merger
from agent.profile.load import load_in_pieces, load_profile
from agent.recording import recorder
from agent.recording.facts import Sample
from symbolize.unwind.end import End
from tests.agent.recordings import (
    PERIOD,
    Stack,
    counts_of,
    make_batch,
    make_header,
    make_recording,
    pack_stack,
    render,
)

LIMIT = 400


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr(merger, "MAX_CONDENSED_NODES", LIMIT)
    monkeypatch.setattr(code_table, "MAX_NAMELESS", 50)
    monkeypatch.setattr(recorder, "MAX_NODES", 100)


def varied(leaf, depth, names="lr", **fields):
    chance = random.Random(leaf)
    return [Stack(["main", *chance.choices(names, k=depth), leaf], **fields) for _ in range(300)]


def folded(data, condensed=False):
    profile = load_profile([io.BytesIO(data)], condensed)
    return profile, counts_of(render(profile, "folded"))


def leaves(counts):
    return Counter(
        s.rsplit(";", 1)[-1] for s, time in counts.items() for _ in range(time // PERIOD)
    )


@pytest.mark.parametrize(("depth", "names"), [(30, "lr"), (2, "abcdefghijklmnopqrstuvwxyz")])
def test_rare_stacks_keep_their_leaves_and_common_ones_stay_whole(depth, names):
    common = Stack("main;serve;parse;copy", 50)
    stacks = [common, *varied("early", depth, names), *varied("late", depth, names), common]
    data = make_recording(stacks, batch_size=10)
    profile, counts = folded(data, condensed=True)
    assert profile.stacks.size <= LIMIT
    assert leaves(counts) == {"copy": 100, "early": 300, "late": 300}
    assert counts[common.frames] == 100 * PERIOD
    real = folded(data)[1]
    assert all(stack.count("[rare calls]") == (stack not in real) for stack in counts)
    assert "Every sample counts" in profile.notes[0]


def test_endlessly_new_addresses_share_a_frame():
    stream = io.BytesIO()
    writer = recorder.Recorder(stream, make_header())
    for number in range(1000):
        stack = pack_stack([0x1000 + number if number % 2 else 0x10])
        writer.add(make_batch([Sample(number, 0, 1, 0, False, End.ROOT, stack)]))
    writer.finish()
    profile, counts = folded(stream.getvalue(), condensed=True)
    assert (len(profile.locations), profile.abridged) == (51, True)
    assert (counts["0x10"], counts["[rare addresses]"], counts.total()) == (500, 451, 1000)


def test_pieces_add_up_to_the_whole_below_the_same_roots():
    events = {"events": ("cycles", "cache-misses"), "batch_size": 10}
    data = make_recording(varied("early", 30) + varied("late", 30, event=1), **events)
    data += make_recording(varied("other", 30), name="db", **events)
    stream, sizes = io.BytesIO(), []
    write = piece_writer(folded(data, condensed=True)[0], stream, Options())
    load_in_pieces(
        [io.BytesIO(data)], lambda piece: (sizes.append(piece.stacks.size), write(piece))
    )
    assert counts_of(stream.getvalue()) == folded(data)[1]
    assert max(sizes) < 2 * LIMIT
