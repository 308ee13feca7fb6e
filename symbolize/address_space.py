"""An address space as the unwinder sees it: modules at their load addresses, over a memory reader.

A target supplies the reader and says where its code lies. A unikernel has one module that never
moves; a process has many, which come and go.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from symbolize.image import Image
from symbolize.ocaml.lwt.callback import CallbackReader
from symbolize.ocaml.lwt.sites import LwtCode, find_lwt
from symbolize.runtimes import build_table
from symbolize.unwind.memory import Memory
from symbolize.unwind.table import UnwindTable
from symbolize.unwind.walker import Walker
from symbolize.words import PAGE_SIZE, ReadMemory

SIGNATURE_SIZE = 16


class PreparedImage(NamedTuple):
    """What it takes to place, recognise and unwind an image, at its link-time addresses.

    It is slow to build and does not depend on the load address, so it is worth keeping.
    """

    table: UnwindTable
    segments: tuple[tuple[int, int, int], ...]
    """The file offset, size and address of each executable one."""
    data_segments: tuple[tuple[int, int, int], ...]
    text_ranges: tuple[tuple[int, int], ...]
    signature_address: int
    signature: bytes
    """A few loaded bytes that tell it from another image that might take its place."""
    lwt: LwtCode | None = None

    @classmethod
    def of(cls, image: Image) -> "PreparedImage":
        code, data = (
            tuple(
                (s.file_offset, s.file_size, s.address) for s in image.segments if s.executable == x
            )
            for x in (True, False)
        )
        address = _signature_address(image)
        signature = image.read(address, SIGNATURE_SIZE)
        text = tuple(image.text_ranges)
        return cls(build_table(image), code, data, text, address, signature, find_lwt(image))

    def load_bias(self, start: int, end: int, file_offset: int) -> int | None:
        """For a mapping of its file from this offset on. None if that holds none of its code."""
        return next(self.load_biases(start, end, file_offset, with_data=False), None)

    def load_biases(self, start: int, end: int, file_offset: int, with_data: bool) -> Iterator[int]:
        """One for each segment that such a mapping may hold. Two can share a page of the file."""
        for offset, size, address in self.segments + (self.data_segments if with_data else ()):
            if offset - (end - start) < file_offset < offset + size:
                yield start - file_offset + offset - address

    def is_loaded(self, read: ReadMemory, bias: int) -> bool:
        return read(self.signature_address + bias, len(self.signature)) == self.signature


class LoadedModule(NamedTuple):
    """Executable memory. Without an image, it holds generated code or something unknown."""

    start: int
    end: int
    image: PreparedImage | None = None
    bias: int = 0
    """What is added to a link-time address to give the run-time address."""


class AddressSpace:
    """`walker` always has the unwind tables of `modules`, and walks over `memory`.

    A sample calls the walker directly, so nothing here runs during a pause. `generated_code` is
    as for `Walker`.
    """

    def __init__(
        self, memory: Memory, modules: Iterable[LoadedModule] = (), generated_code: bool = False
    ) -> None:
        self.memory = memory
        self.walker = Walker(generated_code=generated_code)
        self.modules: list[LoadedModule] = []
        self.set_modules(modules)

    def set_modules(self, modules: Iterable[LoadedModule]) -> bool:
        """Replaces them all. Returns whether an image has come, gone or moved.

        Only then is the walker's cache lost, and may a stack walked before be misread.
        """
        before, self.modules = self.modules, list(modules)
        tables = _tables(self.modules)
        if tables.keys() == _tables(before).keys():
            return False
        self.walker.set_tables(list(tables.values()))
        return True

    def callback_reader(self) -> CallbackReader | None:
        """None unless one of the modules has Lwt."""
        found = (
            CallbackReader(m.image.lwt, m.bias) for m in self.modules if m.image and m.image.lwt
        )
        return next(found, None)


def _tables(modules: Iterable[LoadedModule]) -> dict[tuple[int, int], tuple[UnwindTable, int]]:
    """One for each loaded image, however many mappings it has. Equality would read all its text."""
    return {(id(m.image), m.bias): (m.image.table, m.bias) for m in modules if m.image}


def _signature_address(image: Image) -> int:
    """The build id is best. Failing that, any change is likely to move the end of the code."""
    first = image.segments[0].address
    offset = image.read(first, PAGE_SIZE).find(image.build_id) if image.build_id else -1
    if offset >= 0:
        return first + offset
    start, end = max(image.text_ranges, key=lambda span: span[1] - span[0])
    return max(end - SIGNATURE_SIZE, start)
