"""Checks an image against the memory of the x86-64 guest that is said to run it.

Text is not constant. Xen fills in the hypercall page, Mini-OS maps shared_info over a page of
it, and boot code keeps page tables, descriptors and variables there. So how closely a word must
match depends on what is known about it:

| The word lies in      | A difference is a mismatch                           |
|-----------------------|------------------------------------------------------|
| a page of filler      | never; the page is not even read                     |
| a function with CFI   | always, unless it is a debugger's breakpoint         |
| another sized symbol  | unless the word looks like data                      |
| the rest              | in a run of such words, as moved code gives          |

A rebuild that only moves lines has the same code, so the runtime's tables are compared too.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from symbolize.image import Image
from symbolize.lookup import Names
from symbolize.names.extents import Extents
from symbolize.runtimes import constant_tables
from symbolize.words import PAGE_SIZE, ReadMemory

_FILLER = b"\x00\x90\xc3\xcc"  # zero, nop, ret, int3
_BREAKPOINT = 0xCC
_WORD = 8
_SEGMENT_ACCESSED_OR_BUSY = 3 << 40
_MOVED_CODE_WORDS = 6
_MAX_PAGES_PER_READ = 64

Page = tuple[int, bytes]


def mismatch(image: Image, read: ReadMemory) -> str | None:
    """A sentence that names the first difference that matters, or None if there is none.

    `read(address, size)` gives guest memory, or None. Reading stops at the first difference, so
    a wrong image cannot lead us far into memory that the guest has never touched.
    """
    return _code_mismatch(image, read) or _table_mismatch(image, read)


def _code_mismatch(image: Image, read: ReadMemory) -> str | None:
    total = sum(end - start for start, end in image.text_ranges)
    absent = compared = 0
    symbols = None
    for (address, expected), found in _paired_pages(_pages(image, image.text_ranges), read):
        if found is None:
            absent += len(expected)
            if 2 * absent > total:
                break
            continue
        compared += len(expected)
        if found == expected:
            continue
        symbols = symbols or Extents(image.symbols, image.bounds)
        difference = _difference(image, symbols, address, expected, found)
        if difference is not None:
            return f"{image.path} differs from the guest's code at {_describe(image, difference)}"
    if absent > compared:
        return f"{image.path} has code at {image.text_ranges[0][0]:#x}, where the guest has none"
    return None


def _table_mismatch(image: Image, read: ReadMemory) -> str | None:
    tables = constant_tables(image)
    for (page, expected), found in _paired_pages(_pages(image, _joined(tables)), read):
        if found is None or found == expected:
            continue
        first = max(bisect_left(tables, (page,)) - 1, 0)
        for start, end in tables[first : bisect_left(tables, (page + len(expected),))]:
            part = slice(max(start - page, 0), max(end - page, 0))
            if found[part] != expected[part]:
                return (
                    f"{image.path} has the guest's code, but other lines or names in the frame "
                    f"table at {start:#x}"
                )
    return None


def _joined(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Ranges with no whole page between them become one, which takes fewer reads."""
    joined: list[tuple[int, int]] = []
    for start, end in ranges:
        if joined and start // PAGE_SIZE <= -(-joined[-1][1] // PAGE_SIZE):
            start = joined.pop()[0]
        joined.append((start, end))
    return joined


def _paired_pages(pages: Iterable[Page], read: ReadMemory) -> Iterator[tuple[Page, bytes | None]]:
    for run in _page_runs(pages):
        start = run[0][0]
        whole = read(start, sum(len(content) for _, content in run)) if len(run) > 1 else None
        for address, content in run:
            if whole is None:
                yield (address, content), read(address, len(content))
            else:
                yield (address, content), whole[address - start : address - start + len(content)]


def _page_runs(pages: Iterable[Page]) -> Iterator[list[Page]]:
    """Adjacent pages to read in one go. Runs grow longer as the image proves itself."""
    run: list[Page] = []
    limit = 1
    for address, content in pages:
        if run and (len(run) == limit or address != run[-1][0] + len(run[-1][1])):
            yield run
            run, limit = [], min(2 * limit, _MAX_PAGES_PER_READ)
        run.append((address, content))
    if run:
        yield run


def _pages(image: Image, ranges: Iterable[tuple[int, int]]) -> Iterator[Page]:
    for address, end in ranges:
        while address < end:
            size = min(end - address, PAGE_SIZE - address % PAGE_SIZE)
            content = image.read(address, size)
            if content.strip(_FILLER):
                yield address, content
            address += size


def _difference(
    image: Image, symbols: Extents, page: int, expected: bytes, found: bytes
) -> int | None:
    """The address of the first difference that running the same image cannot explain."""
    run = 0
    for offset in range(-(page % _WORD), len(expected), _WORD):
        word = slice(max(offset, 0), offset + _WORD)
        changed = [
            page + word.start + index
            for index, (old, new) in enumerate(zip(expected[word], found[word], strict=False))
            if old != new and new != _BREAKPOINT
        ]
        for address in changed:
            if image.bounds.around(address):
                return address
        run = run + 1 if changed and not _is_data(expected[word], found[word]) else 0
        if run and (run == _MOVED_CODE_WORDS or _in_sized_function(symbols, changed[0])):
            return changed[0]
    return None


def _is_data(expected: bytes, found: bytes) -> bool:
    """Filler, a number, a pointer or a page-table entry; or a descriptor that the CPU marked."""
    flipped = int.from_bytes(expected, "little") ^ int.from_bytes(found, "little")
    return (
        not expected.strip(_FILLER)
        or expected[5:7] in (b"\0\0", b"\xff\xff")
        or not flipped & ~_SEGMENT_ACCESSED_OR_BUSY
    )


def _in_sized_function(symbols: Extents, address: int) -> bool:
    extent = symbols.at(address)
    return extent is not None and extent.symbol.kind == "function" and extent.symbol.size > 0


def _describe(image: Image, address: int) -> str:
    function = Names(image).function_at(address)
    return f"{address:#x}, in {function.name}" if function else f"{address:#x}"
