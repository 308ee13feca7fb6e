"""Walks over stacks and CFI made by hand: each way to end, and each form of rule."""

import pickle

import pytest

from symbolize.elf.headers import SectionData
from symbolize.errors import ImageError
from symbolize.unwind.end import End
from symbolize.unwind.inputs import TableInputs
from symbolize.unwind.walker import MAX_DEPTH, Walker
from tests.symbolize.unwind.support import (
    AT_ENTRY,
    CALL,
    STACK,
    TEXT,
    eh_frame,
    entry,
    memory_of,
    registers,
    table_of,
    walker_for,
    words,
)

ROOT, PLAIN, TESTED = TEXT, TEXT + 20, TEXT + 40  # functions of four calls each
IN_ROOT, IN_PLAIN, IN_TESTED = ROOT + 5, PLAIN + 5, TESTED + 5  # return addresses
COMMON = ((ROOT, 20, b"\x07\x10"), (PLAIN, 20, b""))  # the root has `undefined rip`


def walk(instructions, stack, **values):
    """From TESTED, whose CFI is given in hex."""
    walker = walker_for(eh_frame(*COMMON, (TESTED, 20, bytes.fromhex(instructions))))
    values = {"rip": TESTED, "rsp": STACK, **values}
    return walker.walk(memory_of({STACK: words(*stack)}), registers(**values))


def test_the_leaf_is_exact_and_callers_point_into_their_call():
    assert walk("", [IN_PLAIN, IN_ROOT]) == ([TESTED, IN_PLAIN - 1, IN_ROOT - 1], End.ROOT)


def test_without_tables_there_is_only_the_leaf():
    assert Walker().walk(memory_of({}), registers(rip=7)) == ([7], End.LEAF_ONLY)


@pytest.mark.parametrize("word", [0, IN_ROOT + 2, STACK, 2**64 - 1])
def test_a_word_that_no_call_returns_to_is_not_shown(word):
    assert walk("", [word, IN_ROOT]) == ([TESTED], End.BAD_RETURN)


@pytest.mark.parametrize("rsp", [0, STACK + 4, STACK + 4096, 2**64 - 8])
def test_an_unmapped_or_unaligned_stack(rsp):
    assert walk("", [IN_ROOT], rsp=rsp) == ([TESTED], End.UNREADABLE)


def test_two_thousand_frames_come_out_whole():
    frames, end = walk("", [IN_PLAIN] * 2000 + [IN_ROOT])
    assert (frames, end) == ([TESTED, *[IN_PLAIN - 1] * 2000, IN_ROOT - 1], End.ROOT)


@pytest.mark.parametrize(("depth", "expected"), [(0, End.ROOT), (1, End.TOO_DEEP)])
def test_past_the_limit_the_leaf_end_is_kept(depth, expected):
    frames, end = walk("", [IN_PLAIN] * (MAX_DEPTH - 2 + depth) + [IN_ROOT])
    assert (frames[0], len(frames), end) == (TESTED, MAX_DEPTH, expected)


@pytest.mark.parametrize("length", [1, 2, 7])
def test_a_cycle_is_found_soon(length):
    links = [STACK + 16 * ((index + 1) % length) for index in range(length)]
    stack = [word for link in links for word in (link, IN_TESTED)]
    frames, end = walk("0c 06 10 86 02", stack, rbp=STACK)  # CFA = rbp+16, rbp at CFA-16
    assert end == End.NO_PROGRESS
    assert len(frames) <= 3 * length + 2


@pytest.mark.parametrize(
    ("instructions", "stack", "values"),
    [
        ("0e 18", [0, 0, IN_ROOT], {}),
        ("13 7e", [0, IN_ROOT], {}),
        ("12 03 7e", [0, 0, IN_ROOT], {"rbx": STACK + 8}),
        ("0e 18 0a 0d 03 0e 08 0b", [0, 0, IN_ROOT], {}),
        ("2e 10", [IN_ROOT], {}),
        ("0f 05 77 08 06 23 08", [0, STACK + 16, IN_ROOT], {}),
        ("0f 05 77 08 06 23 08 0e 10", [0, STACK + 16, IN_ROOT], {}),
        ("0f 08 77 00 06 23 08 06 23 08", [STACK + 8, 0, STACK + 24, IN_ROOT], {}),
        ("0e 00 09 10 05", [0], {"rdi": IN_ROOT}),
        ("10 10 02 76 08", [0, 0, IN_ROOT], {"rbp": STACK + 8}),
        ("41 0e 10 02 01 0e 18 03 01 00 0e 20", [0, 0, IN_ROOT], {"rip": TESTED + 2}),
    ],
    ids=[
        "def_cfa_offset",
        "def_cfa_offset_sf",
        "def_cfa_sf",
        "restore_state brings back the CFA",
        "GNU_args_size",
        "one load",
        "an offset leaves an expression in force",
        "two loads",
        "rip in a register",
        "rip at an expression",
        "advances",
    ],
)
def test_forms_of_rule(instructions, stack, values):
    frames, end = walk(instructions, stack, **values)
    assert (frames[1:], end) == ([IN_ROOT - 1], End.ROOT)


@pytest.mark.parametrize(("within", "stack"), [(10, [IN_ROOT, 0]), (11, [0, IN_ROOT])])
def test_the_plt_has_pushed_a_word_late_in_each_entry(within, stack):
    plt = bytes.fromhex("0f 0b 77 08 80 00 3f 1a 3b 2a 33 24 22")
    walker = walker_for(eh_frame(*COMMON, (TEXT + 64, 64, plt)))
    pc = TEXT + 80 + within
    found = walker.walk(memory_of({STACK: words(*stack)}), registers(rip=pc, rsp=STACK))
    assert found == ([pc, IN_ROOT - 1], End.ROOT)


@pytest.mark.parametrize(
    "instructions",
    ["0f 03 77 08 1f", "0c 20 08", "0b", "0a" * 17, "3f", "0e", "0f 7f 77", "16 10 02 77 00"],
)
def test_what_is_not_understood_is_not_guessed(instructions):
    assert walk(instructions, [IN_ROOT]) == ([TESTED], End.UNSUPPORTED_RULE)


def test_a_register_that_a_callee_may_overwrite_is_not_trusted():
    found = walk("0d 0a", [IN_TESTED, IN_ROOT], rip=PLAIN, r10=STACK + 8)  # CFA = r10+8
    assert found == ([PLAIN, IN_TESTED - 1], End.UNSUPPORTED_RULE)


def test_modules_have_their_own_biases_and_can_be_replaced():
    table = table_of(TableInputs(TEXT, CALL * 64, eh_frame=eh_frame(*COMMON)))
    low, high = -0x8000, 0xFFFF_8000_0000_0000
    memory = memory_of({STACK: words(IN_PLAIN + low, IN_ROOT + high)})
    start = registers(rip=PLAIN + high, rsp=STACK)
    walker = Walker([(pickle.loads(pickle.dumps(table)), high), (table, low)])
    whole = [PLAIN + high, IN_PLAIN + low - 1, IN_ROOT + high - 1]

    assert walker.walk(memory, start) == (whole, End.ROOT)
    walker.set_tables([(table, high)])
    assert walker.walk(memory, start) == (whole[:1], End.BAD_RETURN)


def test_debug_frame_entries_of_discarded_functions_do_not_cover_text_at_zero():
    common = entry(b"\xff" * 4 + b"\x01\0\x01\x78\x10" + AT_ENTRY)
    discarded = entry(bytes(4) + words(0, 40) + b"\x0e\x40")
    root = entry(bytes(4) + words(10, 10) + b"\x07\x10")
    plain = entry(bytes(4) + words(20, 10))
    inputs = TableInputs(0, CALL * 8, debug_frame=SectionData(0, common + discarded + plain + root))
    walker = Walker([(table_of(inputs), 0)])

    found = walker.walk(memory_of({STACK: words(15)}), registers(rip=20, rsp=STACK))
    assert found == ([20, 14], End.ROOT)


@pytest.mark.parametrize("part", [{"rows": b""}, {"rows": words(9)}, {"rules": b"\xff" * 520}])
def test_a_damaged_table_is_refused(part):
    table = table_of(TableInputs(TEXT, CALL * 64, eh_frame=eh_frame(*COMMON)))
    with pytest.raises(ImageError, match="damaged"):
        Walker([(table._replace(**part), 0)])


@pytest.mark.parametrize("leaving", ["c3", "e9 00 00 00 00", "ff e7"])
def test_ocaml_with_frame_pointers_has_popped_rbp_before_it_leaves(leaving):
    """Its CFI still says rsp+16 there, which would skip the caller."""
    function = bytes.fromhex(f"55 48 89 e5 48 83 ec 70 48 83 c4 70 5d {leaving}")
    cfi = bytes.fromhex("41 0e 10 47 0e 80 01 44 0e 10")
    raise_exn = bytes.fromhex("55 48 89 e5 49 f7 86 c0 00 00 00 01 00 00 00 75 0c 49 8b 66 30")
    section = eh_frame(*COMMON, (TESTED, len(function), cfi))
    walker = walker_for(section, CALL * 8 + function + raise_exn)
    memory = memory_of({STACK: words(0, IN_PLAIN, IN_ROOT)})

    for pc, rsp in ((TESTED + 12, STACK), (TESTED + 13, STACK + 8)):
        found = walker.walk(memory, registers(rip=pc, rsp=rsp))
        assert found == ([pc, IN_PLAIN - 1, IN_ROOT - 1], End.ROOT)
