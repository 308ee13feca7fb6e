"""Reads the counters of an OCaml program's collector and allocator while it runs.

Each is one aligned word, so no pause is needed, and none is made longer.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from agent.recording.memory import COUNTS, MemoryReading
from agent.recording.modules import Module
from symbolize.allocators.dlmalloc import Dlmalloc, find_dlmalloc
from symbolize.allocators.glibc import Glibc, find_glibc
from symbolize.errors import ImageError
from symbolize.ocaml.frametable import read_frame_table
from symbolize.ocaml.gc_stats import GcCounters
from symbolize.ocaml.state import find_runtime
from symbolize.words import PAGE_SIZE, WORD, ReadMemory, Words

# Each search waits twice as many batches as the one before. A runtime that has not started by the
# last is one that we do not know.
_MAX_SEARCHES = 9
_MAX_FIGURE = 2**63


class MemoryWatch:
    """`modules` gives the target's code, and is called only while the runtime is searched for."""

    def __init__(self, modules: Callable[[], Sequence[Module]]) -> None:
        self._modules = modules
        self._searches = self._batches_to_wait = 0
        self._is_stale = True
        self._counters: GcCounters | None = None
        self._allocator: Dlmalloc | Glibc | None = None
        self.last: MemoryReading | None = None

    def is_due(self, has_run: bool) -> bool:
        """Call it once for each batch. If False, `last` still holds."""
        self._is_stale |= has_run
        self._batches_to_wait -= 1
        if not self._is_stale or (self.is_searching and self._batches_to_wait > 0):
            return False
        self._is_stale = False
        if self._counters:
            return True
        self._batches_to_wait = 1 << min(self._searches, _MAX_SEARCHES)
        self._searches += 1
        return self._searches <= _MAX_SEARCHES and any(map(_is_ocaml, self._modules()))

    @property
    def is_searching(self) -> bool:
        return self._counters is None

    def update(self, read: ReadMemory, size: int) -> None:
        """`last` becomes None if the memory cannot be read, as when the target has ended."""
        if self._counters is None:
            self._search(read)
        before, self.last = self.last, None
        read = _by_pages(read)
        if not (counters := self._counters) or not read(counters.addresses[0], WORD):
            return
        stats = counters.decode([Words(read).at(address) for address in counters.addresses])
        figures = {name: getattr(stats, name) for name in COUNTS}
        # In a collection, words move from one counter to another.
        for name in COUNTS if before else ():
            if figures[name] is not None:
                figures[name] = max(figures[name], getattr(before, name) or 0)
        figures |= {"size": size, "ocaml_heap": WORD * stats.heap_words}
        if self._allocator and (usage := self._allocator.usage(read)):
            figures["c_heap"], figures["c_heap_extent"] = usage
            figures["c_heap_limit"] = self._allocator.limit
        sane = {name: n for name, n in figures.items() if n is not None and 0 <= n < _MAX_FIGURE}
        self.last = MemoryReading(**sane)

    def _search(self, read: ReadMemory) -> None:
        modules = self._modules()
        for module in filter(_is_ocaml, modules):
            assert module.image
            with suppress(ImageError):
                runtime = find_runtime(module.image, read, module.bias)
                self._allocator = find_dlmalloc(module.image, read) or _glibc(module, modules, read)
                self._counters = GcCounters(runtime, read)
                return


def _is_ocaml(module: Module) -> bool:
    with suppress(ImageError):
        return bool(module.image and not _is_c_library(module) and read_frame_table(module.image))
    return False


def _is_c_library(module: Module) -> bool:
    return str(module.path).rpartition("/")[2].startswith(("libc.so", "libc-2."))


def _glibc(program: Module, modules: Sequence[Module], read: ReadMemory) -> Glibc | None:
    library = next(filter(_is_c_library, modules), program)
    return find_glibc(library.image, read, library.bias) if library.image else None


def _by_pages(read: ReadMemory) -> ReadMemory:
    """Fetches each page once, since the counters lie close together."""
    pages: dict[int, bytes | None] = {}

    def cached(address: int, size: int) -> bytes | None:
        inside = address % PAGE_SIZE
        if inside + size > PAGE_SIZE:
            return read(address, size)
        if address - inside not in pages:
            pages[address - inside] = read(address - inside, PAGE_SIZE)
        page = pages[address - inside]
        return page and page[inside : inside + size]

    return cached
