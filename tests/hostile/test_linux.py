"""A Linux guest controls its tables, its structs and its names."""

import random

import pytest

from agent.recording.facts import Sample
from symbolize.linux.addresses import TASK, TASK_MARK
from symbolize.unwind.end import End
from symbolize.unwind.walker import MAX_DEPTH
from tests.symbolize.linux.conftest import program  # noqa: F401
from tests.symbolize.linux.crafted import BODY, MODULES, STACK, Linux, at, names, saved_registers
from tests.symbolize.linux.processes import in_system_call, start_program

pytestmark = pytest.mark.slow

TIMER = "asm_sysvec_apic_timer_interrupt"


def damage(guest, rng, words):
    """Changes words that are in use, often into one another, which makes cycles."""
    for _ in range(rng.choice((1, 4, 40))):
        place, other = rng.choice(words), rng.choice(words)
        choices = guest.ram[other : other + 8], rng.randbytes(8), bytes(8), b"\xff" * 8
        guest.ram[place : place + 8] = rng.choice(choices)
        guest.ram[rng.choice(words) + rng.randrange(8)] ^= 1 << rng.randrange(8)


@pytest.mark.parametrize("rounds", [15, pytest.param(600, marks=pytest.mark.long)])
@pytest.mark.parametrize("version", [(5, 10), (6, 12)])
def test_damage_anywhere_gives_stacks_or_no_linux(program, version, rounds):  # noqa: F811
    guest = Linux(version)
    guest.load_module("module", "function")
    guest.load_bpf("bpf_prog", MODULES + 8192)
    call = in_system_call(guest, start_program(guest, program))
    contexts = [call, *(guest.context(**vars_of(call, rip)) for rip in (MODULES, MODULES + 8200))]
    original, outcomes = bytes(guest.ram), set()
    pages = [range(page << 12, (page + 1) << 12, 8) for page in range(guest.used)]
    used = list(filter(None, ([w for w in page if any(original[w : w + 8])] for page in pages)))
    for seed in range(rounds):
        rng = random.Random(seed)
        guest.ram[:] = original
        for words in rng.sample(used, 4):
            damage(guest, rng, words)
        if system := guest.attach():
            for thread in system.threads(lambda: dict(enumerate(contexts))):
                assert 0 < len(names(system, thread.stack)) <= MAX_DEPTH
                outcomes.add(thread.end)
            for module in system.modules:
                module.info()
    assert End.ROOT in outcomes and len(outcomes) > 1


def vars_of(context, rip):
    return {"rip": rip, "rsp": context.user_regs__rsp, "gs_base_kernel": context.gs_base_kernel}


def test_a_stack_that_loops_is_cut():
    guest = Linux()
    context = guest.stopped_at(at(TIMER, BODY), saved_registers(at(TIMER, BODY), STACK))
    assert guest.attach().threads(lambda: {0: context})[0].end == End.NO_PROGRESS


def test_endless_new_tasks_take_no_more_memory():
    system, first = Linux().attach(), None
    for batch in range(12):
        tasks = [TASK.pack(b"%d" % n, b"%d" % batch, n, TASK_MARK) for n in range(1, 1001)]
        stacks = (at("copy").to_bytes(8, "little") + task for task in tasks)
        samples = system.finish([Sample(0, 0, 1, 0, False, 0, stack) for stack in stacks])
        frames = [int.from_bytes(sample.stack[8:], "little") for sample in samples]
        assert names(system, frames)[::-1] == [str(n) for n in range(1, 1001)]
        first = first or frames[0]
    assert system.modules[2].function_at(first) is None
    assert len(system.modules) == 4
