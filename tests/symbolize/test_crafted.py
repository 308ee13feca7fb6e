"""Small files made to cost far more than their size, or to lead root somewhere else."""

import os
import struct
import tracemalloc
import zlib
from pathlib import Path

import pytest

from agent.targets.xen import toolstack
from symbolize import recover
from symbolize.elf.file import ElfFile
from symbolize.elf.parser import ElfParser
from symbolize.elf.source import BufferSource, open_source
from symbolize.elf.writer import (
    PF_W,
    PF_X,
    PROGRAM_HEADER,
    PT_LOAD,
    SECTION_HEADER,
    Section,
    write_elf,
)
from symbolize.errors import ImageError
from symbolize.image import open_image, parse_image
from symbolize.lines import resolve
from symbolize.lookup import Names
from tests.symbolize.programs import kernel, strip

MIB = 1 << 20
PT_NOTE = 4


@pytest.fixture
def peak_memory():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def with_sections(contents):
    """The test kernel, with these sections' contents replaced."""
    sections = open_image(kernel()).elf.sections
    image = bytearray(kernel().read_bytes())
    (table,) = struct.unpack_from("<Q", image, 40)
    for name, content in contents.items():
        index = [section.name for section in sections].index(name)
        struct.pack_into(
            "<QQ", image, table + index * SECTION_HEADER.size + 24, len(image), len(content)
        )
        image += content
    return parse_image(bytes(image), Path("crafted"))


def with_segments(*headers):
    image = bytearray(kernel().read_bytes())
    struct.pack_into("<Q", image, 32, len(image))
    struct.pack_into("<H", image, 56, len(headers))
    return bytes(image) + b"".join(PROGRAM_HEADER.pack(*header) for header in headers)


def loadable(header):
    flags = (PF_X if header.executable else 0) | (PF_W if header.writable else 0)
    sizes = header.file_size, header.memory_size
    return PT_LOAD, flags, header.offset, header.address, 0, *sizes, 1


def test_segments_cannot_repeat_the_file():
    loaded = [h for h in open_image(kernel()).elf.program_headers if h.type == "PT_LOAD"]
    headers, wrapping = list(map(loadable, loaded)), loadable(loaded[0]._replace(address=2**64 - 8))
    assert parse_image(with_segments(*headers), Path("sound")).is_text(0)
    with pytest.raises(ImageError, match="its segments hold"):
        parse_image(with_segments(*headers * 20), Path("crafted"))
    with pytest.raises(ImageError, match="past the last address"):
        parse_image(with_segments(*headers, wrapping), Path("wraps"))


def test_sections_cannot_repeat_the_file():
    image = bytearray(kernel().read_bytes())
    (table,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
    struct.pack_into("<H", image, 60, 8 * count)
    with pytest.raises(ImageError, match="its sections hold"):
        parse_image(bytes(image + image[table:] * 7), Path("crafted"))


def test_notes_that_many_segments_share_are_not_parsed_for_each(monkeypatch):
    image = bytearray(with_segments(*[(PT_NOTE, 0, 0, 0, 0, 1 << 16, 0, 1)] * 256) + bytes(1 << 16))
    struct.pack_into("<H", image, 60, 0)  # no sections
    parse, sizes = ElfParser.build_ids, []
    monkeypatch.setattr(
        ElfParser, "build_ids", lambda self, notes: sizes.append(len(notes)) or parse(self, notes)
    )
    assert ElfFile(BufferSource(Path("crafted"), bytes(image))).build_id is None
    assert sum(sizes) == 128 << 10


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (struct.pack("<IIQQ", 1, 0, 1 << 40, 1) + zlib.compress(b"x"), "limit is 256 MiB"),
        (struct.pack("<IIQQ", 1, 0, 0, 1) + zlib.compress(b"x"), "unpacks to 0 bytes"),
        (struct.pack("<IIQQ", 1, 0, 9, 1) + b"not zlib", "cannot unpack"),
        (struct.pack("<IIQQ", 2, 0, 9, 1) + b"not zstd", "cannot unpack"),
        (b"short", "cannot unpack"),
    ],
)
def test_a_bad_compressed_section_is_refused(stored, message):
    with pytest.raises(ImageError, match=message):
        ElfParser(open_source(kernel())).decompress(".debug_info", stored)


def test_a_compressed_section_gives_no_more_than_it_declares(peak_memory):
    packer = zlib.compressobj()
    bomb = b"".join(packer.compress(bytes(MIB)) for _ in range(32)) + packer.flush()
    stored = struct.pack("<IIQQ", 1, 0, 8, 1) + bomb
    assert ElfParser(open_source(kernel())).decompress(".debug_info", stored) == bytes(8)
    assert peak_memory() < 16 * MIB


@pytest.mark.parametrize(
    ("content", "link"),
    [(b"../../k\0\7\0\0\0", ("k", 7)), (b"k\0", None), (b"k" * MIB, None)],
    ids=["a path", "cut short", "endless"],
)
def test_a_debug_link_gives_at_most_a_file_name(content, link):
    content = write_elf([Section(".gnu_debuglink", content)])
    assert ElfFile(BufferSource(Path("crafted"), content)).debug_link == link


def test_one_long_name_is_not_copied_for_every_symbol(peak_memory):
    symbols = b"".join(struct.pack("<IBBHQQ", 1, 0x12, 0, 1, at, 1) for at in range(16000))
    names = Names(with_sections({".symtab": symbols, ".strtab": b"\0" + b"f" * 4000 + b"\0"}))
    assert names.function_at(1).name != names.function_at(2).name
    assert peak_memory() < 16 * MIB


def unit(entry):
    """Of DWARF 5, with its abbreviations at 0."""
    return struct.pack("<IHBBI", 8 + len(entry), 5, 1, 8, 0) + entry


def line_table(files):
    header = b"\x01\x01\x01\xfb\x0e\x01" + b"\x00\x00" + files
    return struct.pack("<IHBBI", 8 + len(header), 5, 8, 0, len(header)) + header


STMT_LIST, RANGES, LOW_PC, HIGH_PC = b"\x10\x17", b"\x55\x17", b"\x11\x0b", b"\x12\x0b"
DWARF = {
    "units that share a range list": {
        ".debug_abbrev": b"\x01\x11\x00" + STMT_LIST + RANGES + bytes(3),
        ".debug_info": unit(b"\x01" + bytes(8)) * 1000,
        ".debug_rnglists": b"\x04\x01\x02" * 10_000,
    },
    "units that share abbreviations": {
        ".debug_abbrev": b"\x01\x11\x00\x00\x00" * 20_000,
        ".debug_info": unit(b"\x02") * 1000,
    },
    "countless empty units": {".debug_info": bytes(MIB)},
    "countless files that take no bytes": {
        ".debug_abbrev": b"\x01\x11\x00" + STMT_LIST + LOW_PC + HIGH_PC + bytes(3),
        ".debug_info": unit(b"\x01" + bytes(4) + b"\x01\x10"),
        ".debug_line": line_table(b"\x20" + b"\x01\x19" * 32 + b"\xff" * 8 + b"\x01"),
    },
}


@pytest.mark.parametrize("case", DWARF)
def test_dwarf_gets_only_the_work_that_its_size_warrants(case):
    with pytest.raises(ImageError, match="more work than"):
        resolve(with_sections(DWARF[case]), [4])


def test_a_frame_section_in_guest_memory_is_followed_once(monkeypatch):
    cie = struct.pack("<II", 16, 0) + b"\x01zR\0\x01\x78\x10\x01\x1b\0\0\0"
    memory = (cie * 1000).ljust(MIB, b"\0")
    follow, starts = recover._section_end, []
    monkeypatch.setattr(recover, "_section_end", lambda w, at: starts.append(at) or follow(w, at))
    assert recover.image_from_memory(lambda at, size: memory[at : at + size], 0) is None
    assert starts == [0]


def test_a_link_beside_the_image_to_no_regular_file_is_never_opened(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "device")
    (tmp_path / "k.debug").symlink_to("device")
    path = strip(kernel(), tmp_path / "k")
    really_open, opened = os.open, []

    def noting_open(name, flags):
        descriptor = really_open(name, flags)
        if not flags & os.O_PATH:
            opened.append(Path(name).resolve().name)
        return descriptor

    monkeypatch.setattr(os, "open", noting_open)
    assert open_image(path).stripped
    assert opened == ["k"]


def test_only_a_symbol_list_is_read_from_a_file_without_a_size():
    """Some of those in /proc block for ever."""
    assert open_source(Path("/proc/self/stat")).size == 0
    assert open_source(Path("/proc/self/stat"), in_proc=True).size > 0


def test_a_word_too_long_for_a_folder_does_not_end_the_search(tmp_path, monkeypatch):
    monkeypatch.setattr(toolstack, "_likely_folders", lambda: [tmp_path / ("x" * 300), tmp_path])
    (tmp_path / "k").touch()
    assert toolstack.candidates("k") == [tmp_path / "k"]
