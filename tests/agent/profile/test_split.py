from dataclasses import replace

import pytest

from agent.profile.split import split, split_line
from symbolize.unwind.end import End
from tests.agent.recordings import PERIOD, Stack, make_profile


def parts(profile):
    return {name: weight // PERIOD for name, weight in split(profile, 0).items() if weight}


def stripped(profile):
    """Functions called `sub_N` lose all that a symbol gave them."""
    locations = [
        place._replace(function=place.function._replace(symbol="", language=""))
        if place.name.startswith("sub_")
        else place
        for place in profile.locations
    ]
    return replace(profile, locations=locations)


def test_the_innermost_frame_with_a_role_decides_the_split():
    task = "main;Lwt.Resolution_loop.resolve;Lwt.bind.callback (lwt.ml:9)"
    stacks = [
        Stack(f"{task};Server.handle;memcpy", 1),
        Stack(f"{task};Server.handle;caml_call_gc;caml_final_do_calls;Server.finalise", 2),
        Stack(f"{task};Server.handle;caml_call_gc;caml_empty_minor_heap;memmove", 4),
        Stack(f"{task};caml_call_gc;major_collection_slice.part.0;memset", 8),
        Stack(f"{task};caml_apply2", 16),
        Stack(f"{task};caml_modify", 32),
        Stack("main;Netif.write;HYPERCALL_grant_table_op", 64),
        Stack("xen:do_softirq", 128, end=End.LEAF_ONLY),
        Stack("main;caml_call_gc", 256, idle=True),
    ]
    found = parts(make_profile(stacks))
    assert found == {"program": 3, "minor GC": 4, "major GC": 8, "Lwt": 48, "hypercalls": 192}


@pytest.mark.parametrize(
    ("frames", "part"),
    [
        ("Web.serve;cpu_irq_0;intr_irq_handler;handle", "interrupts"),
        ("Web.serve;caml_c_call;caml_get_monotonic_time;pvclock_monotonic", "clock"),
        ("Web.serve;__vdso_clock_gettime", "clock"),
        ("Web.serve;caml_ba_alloc;posix_memalign;internal_memalign.constprop.0", "malloc"),
        ("Web.serve;caml_call_gc;caml_sweep;free", "major GC"),
        ("main;HYPERCALL_sched_op;xen:[sleep and wake-up]", "sleep and wake-up"),
        ("main;_int_free", "malloc"),
        ("main;free_list_add", "program"),
        ("main;free::List::new", "program"),
        ("Web.main;Lwt_direct.run_all_tasks;Lwt_rte.emit_trace", "Lwt"),
    ],
)
def test_work_on_the_programs_behalf_is_counted_apart(frames, part):
    assert parts(make_profile([frames])) == {part: 1}


def test_only_the_parts_that_apply_are_shown():
    profile = make_profile([Stack("main;work", 3), "main;malloc"])
    assert split_line(profile, 0) == "program 75.0%, malloc 25.0% of CPU time"


def test_what_cannot_be_told_is_not_called_the_program():
    assert split_line(stripped(make_profile(["sub_1;sub_2"])), 0).startswith("cannot be told")
    stacks = [
        Stack("sub_1;Web.serve", 1),
        Stack("sub_1;Web.serve;sub_2", 2),
        Stack("sub_1;Web.serve;caml_call_gc;sub_3", 4),
        Stack("sub_1;Web.serve;caml_call_gc", 8),
        Stack("memmove", 16, end=End.LEAF_ONLY),
    ]
    profile = stripped(make_profile(stacks))
    assert parts(profile) == {"program": 1, "GC": 12, "unknown": 18}
    assert split(profile, 0)["minor GC"] is split(profile, 0)["clock"] is None
