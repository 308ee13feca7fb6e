"""Stacks of a crafted kernel."""

import pytest

from symbolize.unwind.end import End
from tests.symbolize.linux.crafted import (
    BODY,
    LAST,
    MODULES,
    RETURN,
    STACK,
    Linux,
    at,
    saved_registers,
    walk,
)

THREAD = [0, at("ret_from_fork")]
TIMER = "asm_sysvec_apic_timer_interrupt"


@pytest.fixture(params=[(6, 1), (6, 12)], ids=["old ORC", "new ORC"])
def guest(request):
    guest = Linux(request.param, seed=request.param[1])
    guest.run_task("kworker", 7, kernel_thread=True)
    return guest


def stack_at(guest, rip, stack, **registers):
    return walk(guest.attach(), guest.stopped_at(rip, stack, **registers))


def test_a_kernel_thread_has_a_whole_stack_under_its_name(guest):
    found = stack_at(guest, at("copy", BODY), [0, at("sys_read"), *THREAD])
    assert found == (["kworker", "ret_from_fork", "sys_read", "copy"], End.ROOT)


def test_an_interrupt_on_its_own_stack_leads_back_to_what_it_interrupted(guest):
    below = STACK + 4096
    interrupted = saved_registers(at("realigned", 0), below + 400, rbp=below + 512)
    guest.write_words(below, 0, at(TIMER), *interrupted)
    guest.write_words(below + 512, *THREAD)
    found = stack_at(guest, at("copy", BODY), [0, at("on_irq_stack"), below])
    names = ["kworker", "ret_from_fork", "realigned", TIMER, "on_irq_stack", "copy"]
    assert found == (names, End.ROOT)


@pytest.mark.parametrize("all_saved", [False, True])
def test_an_exception_is_followed_before_and_after_its_registers_are_saved(guest, all_saved):
    guest.write_words(STACK + 512, *THREAD)
    saved = saved_registers(at("copy", BODY), STACK + 512)
    saved[1] = at("panic", BODY)  # which ORC would take for the interrupted address
    found = stack_at(guest, at("asm_exc_page_fault", BODY), saved if all_saved else saved[15:])
    assert found == (["kworker", "ret_from_fork", "copy", "asm_exc_page_fault"], End.ROOT)


def test_an_entry_without_a_rule_is_followed_by_the_frame_that_xen_pushed(guest):
    guest.write_words(STACK + 512, *THREAD)
    frame = saved_registers(at("copy", BODY), STACK + 512, cs=0xE030)[16:]
    found = stack_at(guest, at("entry_SYSCALL_64", 0), [at("panic"), 0x203, 2, *frame])
    assert found == (["kworker", "ret_from_fork", "copy", "entry_SYSCALL_64"], End.ROOT)


def test_a_retpoline_skips_the_address_that_it_pushed(guest):
    thunk = "__x86_indirect_thunk_rax"
    found = stack_at(guest, at(thunk, 12), [at("panic"), at("copy"), *THREAD])
    assert found == (["kworker", "ret_from_fork", "copy", thunk], End.ROOT)


@pytest.mark.parametrize(
    ("leaf", "caller", "end"),
    [
        ("no_rule", at("sys_read"), End.NO_RULE),
        ("copy", at("sys_read", BODY), End.BAD_RETURN),
        ("copy", 0, End.BAD_RETURN),
        ("copy", 0x40_1000, End.BAD_RETURN),
    ],
)
def test_a_stack_that_cannot_be_followed_is_truncated(guest, leaf, caller, end):
    assert stack_at(guest, at(leaf, BODY), [0, caller, *THREAD]) == (["kworker", leaf], end)


def test_the_task_is_found_between_an_entry_and_its_swapgs(guest):
    bases = {"gs_base_kernel": 0x7F00_0000, "gs_base_user": guest.gs_base}
    assert stack_at(guest, at("copy", BODY), THREAD, **bases)[0][0] == "kworker"


def test_within_a_switch_a_stack_stands_under_the_task_that_owns_it(guest):
    guest.switch_stack_to("next", 8)
    guest.write_words(STACK + 16384, *THREAD)
    found = [stack_at(guest, at("copy", BODY), THREAD, rsp=sp) for sp in (STACK + 16384, STACK)]
    assert [names[0] for names, _ in found] == ["kworker", "next"]


def test_a_module_is_unwound_at_once_and_never_gets_the_names_of_the_one_before(guest):
    system, context = guest.attach(), guest.stopped_at(MODULES + BODY, THREAD)
    found = []
    for module, function in (("first", "old"), ("second", "new"), ("second", "new")):
        guest.load_module(module, function)
        found.append(walk(system, context))
    leaves = "old", "[BPF or generated code]", "new"
    assert found == [(["kworker", "ret_from_fork", leaf], End.ROOT) for leaf in leaves]


@pytest.mark.parametrize("offset", [0, 1, BODY, LAST])
def test_bpf_is_named_and_keeps_its_caller_in_every_part(guest, offset):
    guest.load_bpf("bpf_prog_1234_filter", MODULES + 4096)
    guest.write(MODULES + 4096 + LAST - 1, b"\xc9")
    guest.write(MODULES, bytes(4096))
    frame = [STACK + 256, at("copy"), *THREAD]
    guest.write_words(STACK + 256, 0, at("panic"), *THREAD)
    stack, rbp = (frame[1:], frame[0]) if offset in (0, LAST) else (frame, STACK)
    found = stack_at(guest, MODULES + 4096 + offset, stack, rbp=frame[0] if offset == 1 else rbp)
    assert found == (["kworker", "ret_from_fork", "copy", "bpf_prog_1234_filter"], End.ROOT)


@pytest.mark.parametrize("offset", [0, BODY, LAST])
def test_without_orc_frame_pointers_lead_through_an_interrupt(offset):
    guest = Linux(orc=False)
    guest.run_task("kworker", 7, kernel_thread=True)
    outer, saved, inner = STACK + 1024, STACK + 512, STACK + 256
    guest.write_words(outer, *THREAD)
    guest.write_words(saved, *saved_registers(at("sys_read", BODY), outer, rbp=outer))
    guest.write_words(inner, saved + 1, at(TIMER))
    frame = [inner, at("do_syscall_64", RETURN)]
    stack, rbp = (frame, STACK) if offset == BODY else (frame[1:], inner)
    system = guest.attach()
    found = walk(system, guest.stopped_at(at("copy", offset), stack, rbp=rbp))
    names = ["kworker", "ret_from_fork", "sys_read", TIMER, "do_syscall_64", "copy"]
    assert found == (names, End.ROOT)
    assert ["frame pointers" in note for note in system.notes] == [True]


def test_without_btf_the_kernel_still_has_stacks_and_one_note_says_what_is_missing():
    guest = Linux(btf=False)
    system = guest.attach()
    found = walk(system, guest.stopped_at(at("copy", BODY), THREAD))
    assert found == (["ret_from_fork", "copy"], End.ROOT)
    assert ["CONFIG_DEBUG_INFO_BTF" in note for note in system.notes] == [True]


def test_another_kernel_does_not_get_the_names_of_this_one(guest):
    system = guest.attach()
    guest.write_words(system.kernel.mark[0], 0)
    found = walk(system, guest.stopped_at(at("copy", BODY), THREAD))
    assert found == (["[unknown code]"], End.LEAF_ONLY)
