"""The runtime is recognised without symbols, and its counters are those that it reports itself."""

import os
from contextlib import contextmanager

import pytest

from symbolize.image import open_image
from symbolize.ocaml.gc_stats import GcCounters
from symbolize.ocaml.state import UnknownRuntime, find_runtime
from symbolize.words import Words
from tests import guests
from tests.symbolize.heap.holders import program, running


@contextmanager
def memory_of(pid):
    descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def read(address, size):
        try:
            data = os.pread(descriptor, size, address)
        except (OSError, OverflowError):
            return None
        return data if len(data) == size else None

    try:
        yield read
    finally:
        os.close(descriptor)


@pytest.mark.slow
@pytest.mark.parametrize("version", [4, 5])
def test_the_counters_of_a_stripped_program_agree_with_quick_stat(version):
    path = program(version, stripped=True)
    with running(path) as holders, memory_of(holders.pid) as read:
        runtime = find_runtime(open_image(path), read)
        counters = GcCounters(runtime, read)
        stats = counters.decode([Words(read).at(address) for address in counters.addresses])
    assert (runtime.major_version, len(runtime.states)) == (version, 1)
    own = holders.counts
    assert stats[4:] == (own["minor_collections"], own["major_collections"])
    sizes = [own[name] for name in ("heap", "minor", "promoted", "major")]
    assert [8 * words for words in stats[:4]] == pytest.approx(sizes, rel=0.002)
    symbols = open_image(program(version)).symbols
    assert symbols.starting_with("camlHolders")[-1].address > runtime.code.start
    assert symbols.find("caml_major_collection_slice").address not in runtime.code


def test_a_program_in_c_is_refused():
    with pytest.raises(UnknownRuntime, match="not a native OCaml program"):
        find_runtime(open_image(guests.build("c-split")), lambda address, size: None)


@pytest.mark.slow
def test_a_runtime_that_is_not_in_memory_is_refused():
    with pytest.raises(UnknownRuntime, match=r"no runtime of OCaml 4\.13, 4\.14 or 5\.3"):
        find_runtime(open_image(program(5)), lambda address, size: b"\x08" * size)
