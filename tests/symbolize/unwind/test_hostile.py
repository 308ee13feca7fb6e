"""Whatever an image or a guest holds, a table is built and each walk ends with a reason."""

import functools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from symbolize.elf.headers import SectionData
from symbolize.image import open_image
from symbolize.runtimes import build_table
from symbolize.unwind.end import End
from symbolize.unwind.inputs import TableInputs, read_inputs
from symbolize.unwind.walker import MAX_DEPTH, Walker
from symbolize.x86_64.instruction import split
from tests import guests
from tests.symbolize.unwind.copied_memory import PAGE_SIZE, CopiedMemory
from tests.symbolize.unwind.support import (
    CALL,
    STACK,
    TEXT,
    bare_image,
    eh_frame,
    memory_of,
    registers,
    symbol_for,
    table_of,
    walker_for,
    words,
)

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
RETURNS = range(TEXT + 5, TEXT + 320, 5)
any_word = st.one_of(
    st.sampled_from(RETURNS),
    st.integers(0, 15).map(lambda slot: STACK + 8 * slot),
    st.sampled_from([0, 1, 2**63, 2**64 - 8, 2**64 - 1]),
)
stacks = st.lists(any_word, min_size=16, max_size=16)
register_files = st.lists(any_word, min_size=17, max_size=17)
# Random bytes alone would seldom get past the first instruction.
cfi_pieces = st.sampled_from(["0e", "0c", "0d", "0f05", "10", "0a", "0b", "41", "86", "90", "09"])
operands = st.sampled_from(["06", "07", "10", "77", "23", "08", "ff" * 9 + "01", "ffffffff07"])
programs = st.lists(st.one_of(cfi_pieces, operands, st.binary(max_size=2).map(bytes.hex)))


def check_walk(walker, memory, values):
    frames, end = walker.walk(memory, values)
    assert 1 <= len(frames) <= MAX_DEPTH
    assert walker.walk(memory, values) == (frames, end), "the cache changed the answer"
    return frames, end


@seeded
@given(programs, stacks, register_files, st.sampled_from([b"zR", b"zRS"]))
def test_any_instructions(program, stack, values, augmentation):
    section = eh_frame((TEXT, 320, bytes.fromhex("".join(program))), augmentation=augmentation)
    values[7], values[16] = STACK, TEXT + 200
    frames, end = check_walk(walker_for(section), memory_of({STACK: words(*stack)}), values)
    assert frames[0] == values[16]
    assert end != End.TOO_DEEP, "so small a stack can only be that deep through a cycle"


@functools.cache
def real_inputs(name):
    return read_inputs(open_image(guests.build(name)))


@pytest.mark.parametrize(("name", "part"), [("c-deep", "eh_frame"), ("pv-split", "debug_frame")])
@seeded
@given(st.dictionaries(st.integers(0, 199), st.sampled_from([0, 1, 0x7F, 0x80, 0xFF])), st.data())
def test_damaged_sections(name, part, damage, data):
    inputs = real_inputs(name)
    address, content = getattr(inputs, part)
    content = bytes(damage.get(at, byte) for at, byte in enumerate(content))
    content = content[: data.draw(st.integers(0, len(content)))]
    walker = Walker([(table_of(inputs._replace(**{part: SectionData(address, content)})), 0)])
    memory = memory_of({STACK: bytes(PAGE_SIZE), inputs.start: inputs.text})
    for pc in range(inputs.start, inputs.start + len(inputs.text), 16):
        assert check_walk(walker, memory, registers(rip=pc, rsp=STACK, rbp=STACK))[0] == [pc]


@seeded
@given(st.binary(max_size=200), stacks, register_files)
def test_any_code_without_cfi(code, stack, values):
    text = code + CALL * 64
    walker = Walker([(table_of(TableInputs(TEXT, text, entry=TEXT)), 0)], generated_code=True)
    values[7], values[16] = STACK, TEXT
    frames, _ = check_walk(walker, memory_of({STACK: words(*stack), TEXT: text}), values)
    assert frames[0] == TEXT
    assert all(0 < end - start <= 15 for start, end, _, _ in split(code))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ocaml4-torture", "ocaml5-torture"])
def test_ocaml_runtime_over_random_memory(name):
    """Starts at each byte of the assembly runtime, where the rules are the most involved."""
    image = open_image(guests.build(name))
    walker = Walker([(build_table(image), 0)])
    start = image.symbols.find("caml_call_gc").address
    end = image.symbols.find("caml_ml_array_bound_error").address
    returns = [start + after for _, after, opcode, _ in split(image.read(start, end - start))]

    @settings(seeded, max_examples=20)
    @given(st.lists(any_word | st.sampled_from(returns), min_size=8, max_size=8), register_files)
    def check(pattern, values):
        page = words(*pattern) * (PAGE_SIZE // 64)
        for pc in range(start, end):
            check_walk(walker, CopiedMemory(lambda _: page), [*values[:16], pc])

    check()


def test_a_walk_reads_a_bounded_amount_of_code():
    """Endless no-ops, where each frame would have the walker read ahead as far as it may."""
    text = (CALL + b"\x90" * 500 + b"\x58\xc3") * 100
    returns = [word for at in range(5, len(text), 507) for word in (TEXT + at, 0)]
    walker = Walker([(table_of(TableInputs(TEXT, text)), 0)])
    memory = memory_of({STACK: words(0, *returns), TEXT: text})
    start = registers(rip=TEXT + 5, rsp=STACK)
    first, end = walker.walk(memory, start)

    assert (len(first), end) == (12, End.NO_RULE)
    assert len(walker.walk(memory, start)[0]) > len(first), "what it learnt is kept"


def test_code_far_from_the_rest_does_not_swell_the_table():
    source = '.globl _start\n_start: nop; ret\n.section .far, "ax"\nret\n'
    image = bare_image("far.S", source, "-Wl,--section-start=.far=0x1f000000")

    assert len(image.text_ranges) == 2
    assert read_inputs(image).text == b"\x90\xc3"


@pytest.mark.slow
@pytest.mark.parametrize("zero_is_root", [False, True])
def test_a_walk_searches_for_a_lost_return_address_only_once(zero_is_root):
    """The search can take a thousand reads, and a guest could fill its stack with such frames."""
    image = open_image(guests.build("ocaml4-torture"))
    table = build_table(image)._replace(zero_is_root=zero_is_root)
    walker = Walker([(table, 0)])
    stash = image.symbols.find("caml_stash_backtrace").address
    in_raise = image.symbols.find("caml_raise_exn").address + 0x29
    raiser = symbol_for(image, "camlTorture__reraise_")
    code = image.read(raiser.address, raiser.size)
    calls = [raiser.address + end for _, end, opcode, _ in split(code) if opcode == 0xE8]
    memory = CopiedMemory(lambda _: words(in_raise) * (PAGE_SIZE // 8))
    walks = [walker.walk(memory, registers(rip=stash, rsp=STACK, rsi=site)) for site in calls]

    assert max(walks, key=lambda walk: len(walk[0]))[0][2] + 1 in calls
    assert all(len(frames) <= 4 and end == End.BAD_RETURN for frames, end in walks)
