"""Code without CFI, checked against a shadow stack at each instruction."""

from pathlib import Path

import pytest
import unicorn
from unicorn import x86_const

from symbolize.runtimes import build_table
from symbolize.unwind.end import End
from symbolize.unwind.walker import Walker
from symbolize.x86_64.registers import Register
from tests.symbolize.unwind.copied_memory import PAGE_SIZE, CopiedMemory
from tests.symbolize.unwind.shadow import ShadowStack
from tests.symbolize.unwind.support import STACK, bare_image, memory_of, registers, words

HERE = Path(__file__).parent
IDS = [getattr(x86_const, f"UC_X86_REG_{register.name}") for register in Register]
# What Xen writes for a PVH and for a PV guest, with no-ops for vmcall and syscall.
HYPERCALL_STUBS = bytes.fromhex("b8 00000000 909090 c3").ljust(32, b"\xcc") + bytes.fromhex(
    "51 4153 b8 01000000 9090 415b 59 c3"
)


class Program:
    def __init__(self, file_name, *flags, text=0x10000):
        self.image = bare_image(file_name, (HERE / file_name).read_text(), *flags, text=text)
        self.walker = Walker([(build_table(self.image), 0)])
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        self.cpu.mem_map(0, 8 << 20)
        self.cpu.mem_map(STACK, PAGE_SIZE)
        for segment in self.image.segments:
            self.cpu.mem_write(segment.address, segment.data)
        if self.image.symbols.find("hypercall_page"):
            self.cpu.mem_write(self["hypercall_page"], HYPERCALL_STUBS)

    def __getitem__(self, name):
        return self.image.symbols.find(name).address

    def page(self, address):
        mapped = address < 8 << 20 or address == STACK
        return bytes(self.cpu.mem_read(address, PAGE_SIZE)) if mapped else None

    def read(self, address, size):
        return bytes(self.cpu.mem_read(address, size))

    @property
    def symbols(self):
        return self.image.symbols

    def steps(self, start, stop, limit=3000, **values):
        """Yields each true stack, down to `start`, with what the walker makes of it."""
        shadow = ShadowStack(
            self, range(2**64), lambda at: int.from_bytes(self.read(at, 8), "little")
        )
        now = registers(rip=self[start], **values)
        for register, value in zip(IDS, now, strict=True):
            self.cpu.reg_write(register, value)
        for _ in range(limit):
            pc = now[Register.RIP]
            yield [pc, *shadow.callers], self.walker.walk(CopiedMemory(self.page), now)
            if pc == self[stop]:
                return
            self.cpu.emu_start(pc, 2**40, count=1)
            before, now = now, [self.cpu.reg_read(register) for register in IDS]
            shadow.step(before, now)


def assert_right_below_the_root(steps, fewest):
    called = [(truth, walk) for truth, walk in steps if len(truth) > 1]
    assert len(called) >= fewest
    assert [(truth, walk) for truth, walk in called if walk != (truth, End.ROOT)] == []


@pytest.mark.parametrize(
    "flags",
    [
        "-O2 -fno-omit-frame-pointer",
        "-O2 -fno-omit-frame-pointer -DFOREVER",
        "-O0 -DFOREVER",
        "-Os -fno-omit-frame-pointer -fcf-protection",
        "-O2 -fomit-frame-pointer -fno-ipa-stack-alignment",
    ],
)
def test_c_with_and_without_frame_pointers(flags):
    program = Program("no_cfi.c", "-fno-asynchronous-unwind-tables", "-fno-pie", *flags.split())
    assert not program.image.section(".eh_frame")
    assert_right_below_the_root(program.steps("_start", "done", limit=900), 300)


@pytest.mark.parametrize(
    "flags", ["-fno-pie -fno-omit-frame-pointer", "-fpie -fomit-frame-pointer"]
)
def test_a_large_loop_around_a_switch_as_in_vsnprintf(flags):
    program = Program("format.c", "-O2", "-fno-asynchronous-unwind-tables", *flags.split())
    assert not program.image.section(".eh_frame")
    assert_right_below_the_root(program.steps("_start", "done", limit=1500), 800)


@pytest.mark.parametrize("text", [0, 0x100000])
def test_boot_code_is_a_root_and_the_hypercall_page_is_read_from_the_guest(text):
    assert_right_below_the_root(Program("unikernel.S", text=text).steps("_start", "booted"), 15)


def test_solo5s_new_stack_is_a_root():
    program = Program("unikernel.S")
    steps = program.steps("new_stack", "new_stack_done", rdi=STACK + 2048, rsi=program["work"])
    assert_right_below_the_root(steps, 15)


def test_mini_os_thread_starter_is_a_root():
    program = Program("unikernel.S")
    program.cpu.mem_write(STACK + 2048, words(0, program["work"]))
    steps = program.steps("thread_starter", "thread_done", rsp=STACK + 2048)
    assert_right_below_the_root(steps, 15)


@pytest.mark.parametrize(("flags", "end"), [(["-DUNIKRAFT"], End.ROOT), ([], End.BAD_RETURN)])
def test_only_unikraft_threads_return_to_zero(flags, end):
    program = Program("unikernel.S", *flags)
    start = registers(rip=program["work"], rsp=STACK)
    assert program.walker.walk(memory_of({STACK: words(0)}), start) == ([program["work"]], end)


def interrupt(program, pc):
    """Lays out an interrupted stack and, elsewhere, what the CPU pushes. Gives rsp and r10."""
    program.cpu.mem_write(STACK + 3000, words(program["booted"]))
    program.cpu.mem_write(STACK + 2008, words(pc, 8, 0x202, STACK + 3000, 16))
    return {"rsp": STACK + 2008, "r10": STACK + 3000}


def test_an_interrupt_stub_leads_to_the_exact_interrupted_frame():
    program = Program("unikernel.S")
    outer = [program["interrupted"], program["booted"] - 1]
    steps = list(program.steps("irq", "irq_return", **interrupt(program, outer[0])))

    assert len(steps) > 35
    assert [walk for _, walk in steps] == [(truth + outer, End.ROOT) for truth, _ in steps]


def test_an_event_callback_on_another_stack():
    program = Program("unikernel.S")
    outer = [program["work"], program["booted"] - 1]
    steps = program.steps("event", "event_return", **interrupt(program, outer[0]))
    for truth, (frames, end) in steps:
        if program["event"] <= truth[0] < program["event_moved"] and end != End.ROOT:
            assert frames == truth
        else:
            assert (frames, end) == (truth + outer, End.ROOT)


@pytest.mark.parametrize(
    ("allowed", "depth", "end"), [(True, 3, End.ROOT), (False, 1, End.BAD_RETURN)]
)
def test_generated_code_is_followed_only_on_request(allowed, depth, end):
    program = Program("unikernel.S")
    jitted = 0x5000_0100
    code = bytes.fromhex("55 4889e5 ffd0 5d c3")  # push %rbp; mov %rsp,%rbp; call *%rax; pop; ret
    memory = memory_of({jitted: code, STACK: words(jitted + 6, 0, program["booted"])})
    walker = Walker([(build_table(program.image), 0)], generated_code=allowed)
    whole = [program["work"], jitted + 5, program["booted"] - 1]

    assert walker.walk(memory, registers(rip=whole[0], rsp=STACK)) == (whole[:depth], end)
    assert allowed or jitted - 0x100 not in memory.pages
