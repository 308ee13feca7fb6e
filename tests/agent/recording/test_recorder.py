import io
import os
import random
import signal
import tracemalloc

import pytest

from agent.profile.load import load_profile
from agent.recording import recorder as recorder_module
from agent.recording.facts import Sample
from agent.recording.modules import Module
from agent.recording.recorder import Recorder
from agent.recording.tree import Tree
from tests.agent.recordings import (
    TEXT_START,
    FakeNames,
    Stack,
    make_batch,
    make_header,
    make_profile,
    pack_stack,
    render,
)


def batch_of(stacks):
    return make_batch([Sample(0, 0, 1, 0, False, 0, pack_stack(stack)) for stack in stacks])


def reload(stream):
    return load_profile([io.BytesIO(stream.getvalue())])


def test_the_tree_numbers_paths_as_a_dictionary_would():
    tree, known, chance = Tree(), {}, random.Random(1)
    for _ in range(20_000):
        parent = chance.choice([tree.size - 1, chance.randrange(tree.size), 0])
        key = chance.choice([0, 1, 2**64 - 1, chance.randrange(50)])
        assert tree.child(parent, key) == known.setdefault((parent, key), len(known) + 1)
    with pytest.raises(IndexError):
        tree.child(tree.size, 0)


def test_memory_stays_flat_with_endlessly_new_stacks(monkeypatch, tmp_path):
    monkeypatch.setattr(recorder_module, "MAX_NODES", 3000)
    chance, peaks, written = random.Random(1), [], []
    with (tmp_path / "new").open("wb") as stream:
        recorder = Recorder(stream, make_header())
        tracemalloc.start()
        for _ in range(4):
            tracemalloc.reset_peak()
            for _ in range(10):
                written = [[chance.getrandbits(64) for _ in range(20)] for _ in range(50)]
                recorder.add(batch_of(written))
            peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[-1] < 1.2 * peaks[0]
    profile = load_profile([tmp_path / "new"])
    last = profile.stack(profile.samples.stacks[-1])
    assert [profile.locations[index].address for index in reversed(last)] == written[-1]


def test_a_later_module_names_only_later_samples():
    old, new, stream = FakeNames(TEXT_START), FakeNames(TEXT_START), io.BytesIO()
    assert old.address_of("old") == new.address_of("new")
    batch = batch_of([[old.address_of("old")]])
    recorder = Recorder(stream, make_header(), [old.module("old.so")])
    recorder.add(batch)
    recorder.add_module(new.module("new.so"))
    recorder.add(batch)
    recorder.add(batch)
    assert render(reload(stream), "folded") == b"old 1\nnew 2\n"


def test_a_huge_batch_is_split_and_its_tally_counted_once():
    profile = make_profile([Stack(["f"] * 2000, 60)], batch_size=60)
    assert (len(profile.samples.times), profile.tally.ticks) == (60, 60)


def test_a_stack_past_the_limit_keeps_its_leaf_end():
    folded = render(make_profile([Stack(["root"] + ["f"] * 9000 + ["leaf"])]), "folded")
    assert folded == b"[truncated: too deep];" + b"f;" * 8191 + b"leaf 1000000\n"


def fail():
    raise ValueError("bad DWARF")


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [(fail, "bad DWARF"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "lack of memory")],
)
def test_a_failure_to_read_lines_costs_no_samples(mishap, reason):
    class Broken(Module):
        has_lines = True

        def lines_of(self, addresses):
            mishap()

    stream = io.BytesIO()
    recorder = Recorder(stream, make_header(), [Broken("guest", 0, 100)])
    recorder.add(batch_of([[16]]))
    recorder.finish()
    profile = reload(stream)
    assert render(profile, "folded") == b"0x10 1\n"
    assert len(profile.notes) == 1 and reason in profile.notes[0]
