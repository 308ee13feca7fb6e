"""A real heap with hostile words in it gives a profile or a clear error, in bounded time."""

import functools
import struct
from random import Random

import pytest

from agent.capture.heap import ocaml_program
from agent.cli.snapshots import open_source
from agent.cli.target_options import TargetOptions
from symbolize.copied_memory import CopiedMemory
from symbolize.errors import HeapError, ImageError
from symbolize.ocaml.heap.analysis import profile_heap
from symbolize.ocaml.heap.areas import Areas
from symbolize.ocaml.heap.frames import Kind
from symbolize.ocaml.heap.globals import global_variables
from symbolize.ocaml.state import find_runtime
from symbolize.words import Words
from tests.symbolize.heap.holders import program, running

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

MEMORY = 64 << 20
NUMBERS = [0, 1, 8, 4096, 2**31, 2**32, 2**47, 2**62, 2**63, 2**64 - 8, 2**64 - 1]
TAGS = [0, 2, 245, 247, 249, 251, 252, 254, 255]


class Sample:
    """The pages of a snapshot that the analysis reads, and addresses in them to damage."""

    def __init__(self, version):
        with running(program(version)) as holders:
            holders.wait_until_asleep()
            with open_source(TargetOptions(pid=holders.pid)) as source:
                self.program = ocaml_program(source.take(lambda memory, threads: True))
                self.words = Words(self.program.memory.read)
                self._pages = {}
                self.analyse({}, self._copy_page)
        self.words = Words(CopiedMemory(self._page, MEMORY).read)
        self.counts = holders.counts
        runtime = self.program.runtime
        self.areas = Areas(runtime, self.words, MEMORY)
        found = global_variables(runtime, self.words, self.program.function_at, bool)
        self.globals = {holder.name: value for holder, value in found}
        extents = self.areas.extents()
        self.in_heap = [
            at for start, end in extents for at in range(start, min(end, start + 4096), 8)
        ]
        heap_pages = {page for start, end in extents for page in range(start >> 12, end >> 12)}
        others = (page for page in sorted(self._pages) if page >> 12 not in heap_pages)
        self.elsewhere = [at for page in others for at in self._nonzero_words(page)]
        self.structures = [
            *(at for state in runtime.states for at in range(state, state + 8 * 51, 8)),
            *(at for start, _ in extents for at in range(start - 64, start + 8, 8)),
            *(at for value in self.globals.values() if not value & 7 for at in (value - 8, value)),
        ]

    def _copy_page(self, address, size):
        return self._pages.setdefault(address, self.program.memory.read(address, size))

    def _page(self, address, size):
        return self._pages.get(address)

    def _nonzero_words(self, page):
        return [page + 8 * n for n, word in enumerate(self.words.many(page, 512)) if word]

    def analyse(self, changes, fetch=None):
        def changed(address, size):
            original = (fetch or self._page)(address, size)
            if original is None:
                return None
            page = bytearray(original)
            for at, word in changes.items():
                if 0 <= at - address < size:
                    struct.pack_into("<Q", page, at - address, word % 2**64)
            return bytes(page)

        memory = CopiedMemory(changed, MEMORY)
        runtime = find_runtime(self.program.runtime.image, memory.read)
        damaged = self.program._replace(runtime=runtime, memory=memory, max_size=MEMORY)
        return profile_heap(damaged, lambda share: None)

    def cells(self):
        """Of the list of numbers."""
        cells = [self.globals["Holders.numbers"]]
        while not (following := self.words.at(cells[-1] + 8)) & 1:
            cells.append(following)
        return cells


sample_of = functools.cache(Sample)


def held(profile, name, kind):
    (found,) = (
        h for h in profile.holdings if (h.path[0].holder.name, h.path[0].kind) == (name, kind)
    )
    return found


def hostile_word(sample, random, at):
    old = sample.words.at(at)
    return random.choice(
        [
            random.choice(NUMBERS),
            random.getrandbits(64),
            old ^ 1 << random.randrange(64),
            old + random.choice([-16, -8, 8, 4096]),
            at + random.choice([-8, 0, 8]),
            random.choice(sample.in_heap),
            sample.words.at(random.choice(sample.in_heap)),
            old & ~255 | random.choice(TAGS),
            random.choice(NUMBERS) << 10 | random.choice(TAGS),
        ]
    )


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 100), marks=pytest.mark.long)])
def test_damaged_memory_gives_a_profile_that_adds_up_or_a_clear_error(version, seeds):
    sample = sample_of(version)
    assert sample.analyse({}).notes == []
    for seed in seeds:
        fuzz(sample, seed)


def fuzz(sample, seed):
    random = Random(seed)
    places = random.choice([sample.in_heap, sample.elsewhere, sample.structures])
    chosen = random.choices(places, k=random.choice([1, 3, 30]))
    try:
        profile = sample.analyse({at: hostile_word(sample, random, at) for at in chosen})
    except ImageError:
        return
    sizes = profile.sizes
    assert min(sizes) >= 0, seed
    assert (
        sum(h.size for h in profile.holdings) == sizes.live + sizes.minor_live + sizes.outside_live
    )


def test_a_cyclic_list_is_counted_once():
    sample = sample_of(5)
    cells = sample.cells()
    found = held(sample.analyse({cells[-1] + 8: cells[5]}), "Holders.numbers", Kind.LIST)
    assert (found.size, found.items) == (sample.counts["numbers"], 30_000)


def test_a_wild_pointer_is_reported_and_many_are_refused():
    sample = sample_of(5)
    cells = sample.cells()
    (note,) = sample.analyse({cells[0]: 0xDEAD_0000}).notes
    assert note.startswith("1 of the heap's") and "led to no block" in note
    with pytest.raises(HeapError, match="pointers lead to no block"):
        sample.analyse({cell: cell + 8 for cell in cells[:5000]})


@pytest.mark.parametrize("version", [4, 5])
def test_an_absurd_size_is_refused(version):
    sample = sample_of(version)
    with pytest.raises(HeapError, match="larger than its place"):
        sample.analyse({sample.cells()[0] - 8: 2**50 << 10})


@pytest.mark.parametrize("version", [4, 5])
def test_a_minor_collection_that_stopped_half_way_loses_nothing(version):
    """The first cell has just been promoted: its tail is still only in the young copy."""
    sample = sample_of(version)
    first, second, *_ = sample.cells()
    runtime = sample.program.runtime
    young = sample.areas.minor[0].used_from - 16
    changes = {young - 8: 0, young: first, young + 8: second, first + 8: 0}
    changes[runtime.field(runtime.states[0], "young_ptr")] = young - 8
    profile = sample.analyse(changes)
    assert held(profile, "Holders.numbers", Kind.LIST).size == sample.counts["numbers"]
    assert profile.notes == []
