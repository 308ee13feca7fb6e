"""One x86-64 ELF file: its headers, the content of its sections, and what identifies it."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from symbolize.elf.headers import DebugLink, SectionHeader
from symbolize.elf.source import ByteSource
from symbolize.elf.strings import MAX_NAME_LENGTH
from symbolize.errors import ImageError

# Notes are slow to parse, and any number of headers can point at the same ones.
_MAX_NOTE_AREAS = 256
_MAX_NOTE_AREA_SIZE = 64 << 10
_MAX_NOTES_SIZE = 128 << 10
_MAX_DEBUG_LINK_SIZE = MAX_NAME_LENGTH + 8


class ElfFile:
    def __init__(self, source: ByteSource) -> None:
        # pyelftools is slow to import, and most reports open no image.
        from symbolize.elf.parser import ElfParser

        self.source = source
        self.path = source.path
        self._parser = ElfParser(source)
        self.position_independent = self._parser.position_independent
        self.entry = self._parser.entry
        self.program_headers = self._parser.program_headers()
        self.sections = self._parser.section_headers()
        self.refuse_overlap("sections", (s.size for s in self.sections if s.type != "SHT_NOBITS"))
        self._by_name = {section.name: section for section in reversed(self.sections)}

    def refuse_overlap(self, what: str, sizes: Iterable[int]) -> None:
        """Parts that shared their bytes would make a small file as costly as a huge one.

        Tools that patch a file may leave some overlap, so only twice the size is too much.
        """
        if (total := sum(sizes)) > 2 * self.source.size:
            raise ImageError(
                f"{self.path} is cut short or damaged: its {what} hold {total} bytes, and the "
                f"file only {self.source.size}; copy or build it again"
            )

    def section(self, name: str) -> SectionHeader | None:
        """The named section, if this file holds its content."""
        header = self._by_name.get(name)
        return header if header and header.type != "SHT_NOBITS" and header.size else None

    def content(self, section: SectionHeader) -> bytes:
        stored = self.source.read(section.offset, section.size, f"section {section.name}")
        return self._parser.decompress(section.name, stored) if section.compressed else stored

    @cached_property
    def debug_link(self) -> DebugLink | None:
        section = self.section(".gnu_debuglink")
        if section is None:
            return None
        return self._parser.debug_link(self.content(section)[:_MAX_DEBUG_LINK_SIZE])

    @cached_property
    def build_id(self) -> bytes | None:
        ids = (found for notes in self._note_areas() for found in self._parser.build_ids(notes))
        return next(filter(None, ids), None)

    def _note_areas(self) -> Iterator[bytes]:
        """Sections come first: a debug file's segments are stale."""
        areas = [(s.offset, s.size) for s in self.sections if s.type == "SHT_NOTE"] or [
            (p.offset, p.file_size) for p in self.program_headers if p.type == "PT_NOTE"
        ]
        budget = _MAX_NOTES_SIZE
        for offset, size in areas[:_MAX_NOTE_AREAS]:
            notes = self.source.read(offset, min(size, _MAX_NOTE_AREA_SIZE, budget), "notes")
            budget -= len(notes)
            yield notes
