"""Small programs, stacks and frame sections for the unwinder's tests."""

import struct

from symbolize.elf.headers import SectionData
from symbolize.image import open_image
from symbolize.ocaml.corrections import OcamlCorrections
from symbolize.unwind.inputs import TableInputs
from symbolize.unwind.table import table_from
from symbolize.unwind.walker import Walker
from symbolize.x86_64.registers import Register
from tests.cache import cached, run_tool
from tests.symbolize.unwind.copied_memory import PAGE_SIZE, CopiedMemory

TEXT = 0x10000
STACK = 0x7000_0000
CALL = bytes.fromhex("e8 00 00 00 00")
# def_cfa rsp+8, and the return address at CFA-8, as every compiler starts a function.
AT_ENTRY = bytes.fromhex("0c 07 08 90 01")


def compile_program(file_name, source, *flags):
    """The path of a program built from C or assembly."""

    def fill(folder):
        (folder / file_name).write_text(source)
        run_tool("gcc", file_name, *flags, "-o", "program", cwd=folder)

    return cached("unwind/program", [file_name, source, flags], fill) / "program"


def bare_image(file_name, source, *flags, text=TEXT):
    link = f"-Wl,-Ttext={text:#x},--build-id=none,--no-eh-frame-hdr,-z,noexecstack"
    return open_image(compile_program(file_name, source, "-nostdlib", "-static", link, *flags))


def symbol_for(image, name):
    """The symbol with this name, apart from the number that OCaml appends."""
    return next(s for s in image.symbols if s.name.rstrip("0123456789") == name)


def registers(**values):
    return [values.get(register.name.lower(), 0) for register in Register]


def memory_of(pieces):
    """Memory in which only the pages that hold these {address: bytes} are mapped."""
    pages = {}
    for address, data in pieces.items():
        while data:
            inside = address % PAGE_SIZE
            part, data = data[: PAGE_SIZE - inside], data[PAGE_SIZE - inside :]
            page = pages.setdefault(address - inside, bytearray(PAGE_SIZE))
            page[inside : inside + len(part)] = part
            address += len(part)
    return CopiedMemory({address: bytes(page) for address, page in pages.items()}.get)


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def entry(content):
    return struct.pack("<I", len(content)) + content


def eh_frame(*functions, augmentation=b"zR"):
    """A section with absolute addresses, for functions given as (start, size, instructions)."""
    content = entry(bytes(4) + b"\x01" + augmentation + b"\0\x01\x78\x10\x01\x00" + AT_ENTRY)
    for start, size, instructions in functions:
        content += entry(struct.pack("<IQQB", len(content) + 4, start, size, 0) + instructions)
    return SectionData(0, content)


def table_of(inputs):
    """With OCaml's corrections, as every table has."""
    return table_from(inputs, OcamlCorrections())


def walker_for(section, text=CALL * 64):
    """By default every fifth address is a plausible one to return to."""
    return Walker([(table_of(TableInputs(TEXT, text, eh_frame=section)), 0)])
