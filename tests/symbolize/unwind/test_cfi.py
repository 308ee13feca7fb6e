"""The interpreter agrees with binutils on every row of real programs."""

import re
import struct
from pathlib import Path

import pytest

from symbolize.dwarf.frame_section import function_bounds
from symbolize.image import open_image
from symbolize.unwind.inputs import read_inputs
from symbolize.unwind.table import cfi_rows
from symbolize.x86_64.instruction import split
from symbolize.x86_64.registers import Register
from tests import guests
from tests.cache import run_tool

RULE = struct.Struct("<iiIh17h4B")
PLT, ROOT, UNSUPPORTED = 2, 7, 8
NAMES = [*(register.name.lower() for register in list(Register)[:-1]), "ra"]


def program(name):
    if name in guests.GUESTS:
        return guests.build(name)
    return Path(run_tool("gcc", f"-print-file-name={name}").strip())


def readelf_rows(path):
    """(address, {column: text}) for each row of each FDE."""
    listing = run_tool("readelf", "--debug-dump=frames-interp,no-follow-links", path)
    for block in listing.split("\n\n"):
        title, *lines = re.sub(r"r\d+ \((\w+)\)", r"\1", block).strip().splitlines() or [""]
        if lines and (bounds := re.search(r" FDE .*\.\.(\w+)", title)):
            columns = lines[0].split()[1:]
            rows = {int(line[:16], 16): line.split()[1:] for line in lines[1:]}
            for address, cells in rows.items():
                if address < int(bounds[1], 16):
                    yield address, dict(zip(columns, cells, strict=True))


def as_readelf(packed):
    offset, _, changed, _, *places, kind, base, loads, _ = packed
    if kind in (ROOT, UNSUPPORTED):
        return {ROOT: "root", UNSUPPORTED: "unsupported"}[kind]
    row = {"CFA": "exp" if loads or kind == PLT else f"{NAMES[base]}{offset:+}"}
    for number, place in enumerate(places):
        if number == Register.RIP or changed >> number & 1:
            forms = (f"c{place:+}", "exp", NAMES[place >> 2 & 15], None)
            row[NAMES[number]] = forms[place & 3]
    return {name: text for name, text in row.items() if text}


def without_defaults(row):
    if row["ra"] == "u":
        return "root"
    unfollowed = ("u", "s", "vexp")
    return {
        name: text
        for name, text in row.items()
        if name in ("CFA", *NAMES) and text not in unfollowed and not text.startswith("v")
    }


@pytest.mark.parametrize(
    ("name", "fewest"),
    [
        ("pv-split", 5),
        ("libc.so.6", 15_000),
        pytest.param("libstdc++.so.6", 15_000, marks=pytest.mark.slow),
        pytest.param("ocaml4-torture", 15_000, marks=pytest.mark.slow),
        pytest.param("ocaml5-torture", 15_000, marks=pytest.mark.slow),
    ],
)
def test_rows_agree_with_readelf(name, fewest):
    path = program(name)
    image = open_image(path)
    layer, _ = cfi_rows(read_inputs(image))
    rules = [as_readelf(packed) for packed in RULE.iter_unpack(layer.pool.to_bytes())]
    expected = {address: without_defaults(row) for address, row in readelf_rows(path)}

    assert len(expected) >= fewest
    assert {address: rules[layer.number_at(address)] for address in expected} == expected


def test_function_bounds_are_those_of_the_symbols():
    image = open_image(guests.build("pv-split"))
    functions = {(s.address, s.address + s.size) for s in image.symbols if s.kind == "function"}

    bounds = function_bounds(image.section(".debug_frame"), image.section(".eh_frame"))
    assert set(zip(*bounds, strict=True)) == functions
    assert not function_bounds(None, image.section(".eh_frame"))[0]


@pytest.mark.slow
def test_instruction_lengths_agree_with_objdump():
    path = program("libc.so.6")
    text = open_image(path).section(".text")
    listing = run_tool("objdump", "--disassemble", "--section=.text", "--insn-width=16", path)
    encodings = set(re.findall(r"^ +\w+:\t([0-9a-f ]+)\t(?!f?wait|fst|fclex|finit)", listing, re.M))
    codes = [bytes.fromhex(encoding) for encoding in encodings]

    assert len(codes) > len(text.data) // 30
    assert [code.hex() for code in codes if [i[1] for i in split(code)] != [len(code)]] == []
