"""A version of OCaml that differs from ours gives truncated stacks and a note, never wrong ones."""

import itertools
import struct

import pytest

from symbolize.image import open_image, parse_image
from symbolize.lookup import Names
from symbolize.ocaml import frametable
from symbolize.ocaml.frametable import read_frame_table
from symbolize.ocaml.x86_64 import runtime
from symbolize.runtimes import build_table
from symbolize.unwind.end import End
from symbolize.unwind.walker import Walker
from tests import guests
from tests.symbolize.programs import shop, strip
from tests.symbolize.unwind.proof import compare_with_shadow, faults, totals
from tests.symbolize.unwind.snapshot import FOLDER, Snapshot
from tests.symbolize.unwind.test_proof import one_round


@pytest.fixture
def unknown_assembly(monkeypatch):
    """The runtime is found, but none of its code is recognised."""
    monkeypatch.setattr(runtime.CodePattern, "spans", lambda *_: iter(()))


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.json")))
def test_a_known_fault_is_right_or_truncated_without_its_pattern(name, unknown_assembly):
    snapshot = Snapshot.load(name)
    frames, end = snapshot.walk(snapshot.walker())
    truth = snapshot.expected()
    assert frames == truth if end == End.ROOT else frames[1:] == truth[1 : len(frames)]


@pytest.mark.long
def test_no_instruction_of_a_torture_round_is_walked_wrongly(unknown_assembly):
    elf = guests.build("ocaml5-torture")
    walker = Walker([(build_table(open_image(elf)), 0)])
    verdicts = compare_with_shadow(walker, itertools.islice(one_round("ocaml5-torture"), 200_000))
    assert set(totals(verdicts)) == {"right", "truncated"}, faults(verdicts, elf)


@pytest.mark.slow
@pytest.mark.parametrize("guest", ["ocaml4-torture", "ocaml5-torture"])
def test_only_unknown_assembly_gets_a_note(guest, request):
    image = open_image(guests.build(guest))
    assert Names(image).advice is None
    request.getfixturevalue("unknown_assembly")
    assert "stacks are truncated where it raises" in Names(image).advice


def changed(path, address, content):
    data, segment = bytearray(path.read_bytes()), open_image(path).segment_at(address)
    offset = segment.file_offset + address - segment.address
    data[offset : offset + len(content)] = content
    return parse_image(bytes(data), path)


@pytest.mark.slow
def test_an_unknown_frame_table_costs_names_and_no_stacks():
    path = shop("-ccopt", "-no-pie")
    first_descriptor = open_image(path).symbols.find("camlShop__frametable").address + 8
    image = changed(path, first_descriptor, struct.pack("<i", -4096))  # as if it were relative
    assert read_frame_table(image) is None
    assert "its frame table gives no names or lines" in Names(image).advice
    assert build_table(image) == build_table(open_image(path))


@pytest.mark.slow
@pytest.mark.parametrize("scale", [2, 0.5])
def test_lines_that_are_packed_otherwise_are_not_shown(scale, monkeypatch, tmp_path):
    read = frametable.FrameTable._place

    def misread(*arguments):
        place = read(*arguments)
        return place._replace(line=int(place.line * scale))

    monkeypatch.setattr(frametable.FrameTable, "_place", misread)
    names = Names(open_image(strip(shop(), tmp_path / "shop")))
    assert "its frame table gives no names or lines" in names.advice
    assert not any(function.line for function in names.functions())
