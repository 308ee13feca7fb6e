import random
from collections import Counter
from itertools import pairwise

import pytest

from agent.profile.groups import library_group, module_group
from agent.profile.tables import Table
from agent.profile.view import Frame, build_view
from symbolize.unwind.end import End
from tests.agent.recordings import PERIOD, Stack, counts_of, make_profile, render

LINK = "Lwt.resolve;Lwt.run_in_resolution_loop;Lwt.iter_callback_list;Lwt.bind.callback (lwt.ml:9)"


def table_of(stacks, **options):
    return Table.of_view(build_view(make_profile(stacks), raw_frames=True, **options), 0)


def totals(table, by):
    return {entry.frame.name: entry.total_samples for entry in table.entries(by)}


def test_totals_and_calls_agree_with_counting_each_stack():
    chance = random.Random(1)
    stacks = [
        Stack(chance.choices("abcde", k=chance.randint(1, 9)), weight=chance.randint(1, 99))
        for _ in range(400)
    ]
    own, total, calls = Counter(), Counter(), Counter()
    for stack in stacks:
        own[stack.names[-1]] += stack.weight
        total.update(dict.fromkeys(stack.names, stack.weight))
        calls.update(dict.fromkeys(pairwise(["[root]", *stack.names]), stack.weight))
    table = table_of(stacks)
    assert {e.frame.name: e.self_weight for e in table.entries()} == own
    assert {e.frame.name: e.total_weight for e in table.entries()} == total
    assert {(c.caller.name, c.callee.name): c.weight for c in table.calls()} == calls


def test_rows_by_image_and_by_line():
    stacks = [Stack("a;b", 2), Stack("xen:f", end=End.LEAF_ONLY)]
    assert totals(table_of(stacks), "image") == {"guest.xen": 2, "[xen]": 1}
    assert totals(table_of(stacks, lines=True), "line")["b (main.c:21)"] == 2


@pytest.mark.parametrize(
    ("name", "file", "module", "library"),
    [
        ("Tcp.Flow.Rx.input.(fun) (flow.ml:211)", "src/tcp/flow.ml", "Tcp.Flow", "Tcp"),
        ("Cohttp.Header.fun_12", "", "Cohttp.Header", "Cohttp"),
        ("Angstrom.Parser.Monad.(>>=)", "lib/parser.ml", "Angstrom.Parser", "Angstrom"),
        ("Lwt.Resolution_loop.resolve", "lwt.ml", "Lwt", "Lwt"),
        ("Lwt_mvar.put", "lwt_mvar.ml", "Lwt_mvar", "Lwt"),
        ("CamlinternalFormat.convert_int", "", "CamlinternalFormat", "Stdlib"),
    ],
)
def test_an_ocaml_module_is_a_source_file_and_its_library_the_outermost(
    name, file, module, library
):
    frame = Frame(name, name, "web.xen", file, kind="ocaml")
    assert (module_group(frame).name, library_group(frame).name) == (module, library)


def test_native_code_is_grouped_by_file_and_by_shared_library():
    stacks = [Stack("main;Web.serve;memcpy", 2), Stack("xen:f", end=End.LEAF_ONLY)]
    assert totals(table_of(stacks), "library") == {"[native code]": 2, "Web": 2, "[xen]": 1}
    assert totals(table_of(stacks[:1]), "module") == {"main.c": 2, "Web": 2}
    assert library_group(Frame("free", "free", "libc.so.6", kind="native")).name == "libc.so.6"


GLUED = [
    Stack("main;Web.find;caml_apply2;Stdlib.List.assoc;caml_c_call;caml_compare", 1),
    Stack("main;Web.find;caml_apply2;Stdlib.List.assoc;caml_c_call", 2),
    Stack(f"main;Web.find;{LINK};Stdlib.List.iter;Web.reply;caml_call_gc", 4),
    Stack("main;boot;caml_c_call", 8),
]


def stacks_of(**options):
    counts = counts_of(render(make_profile(GLUED), "folded", **options))
    return {stack: weight // PERIOD for stack, weight in counts.items()}


def test_glue_shows_only_where_time_was_spent_in_it():
    assert stacks_of() == {
        "main;Web.find;Stdlib.List.assoc;caml_compare": 1,
        "main;Web.find;Stdlib.List.assoc;caml_c_call": 2,
        "main;Web.find;[Lwt resolution];Stdlib.List.iter;Web.reply;caml_call_gc": 4,
        "main;boot;caml_c_call": 8,
    }
    assert stacks_of(raw_frames=True) == {stack.frames: stack.count for stack in GLUED}
    for raw_frames, caller in ((False, b"Stdlib.List.assoc\n"), (True, b"caml_c_call\n")):
        text = render(make_profile(GLUED), "text", callers="caml_compare", raw_frames=raw_frames)
        assert text.endswith(caller)


def test_c_stdlib_and_lwt_are_charged_to_their_caller_if_they_have_one():
    assert stacks_of(charge_callers=True) == {
        "main;Web.find": 3,
        "main;Web.find;Web.reply": 4,
        "main;boot;caml_c_call": 8,
    }


def test_lwt_directs_queue_resumes_tasks_too():
    stacks = ["Main.run;Lwt_direct.run_all_tasks;caml_runstack;Web.reply;Web.escape"]
    assert totals(table_of(stacks), "task") == {"Web.reply": 1}


def test_a_task_is_the_first_frame_of_the_program_below_the_innermost_callback():
    stacks = [
        Stack(f"main;{LINK};{LINK};caml_apply2;Web.reply;Stdlib.Map.add", 1),
        Stack(f"main;{LINK};Web.reply;Lwt.wakeup;{LINK};Log.flush", 2),
        Stack(f"main;{LINK};caml_call_gc", 4),
        Stack("main;Main.poll", 8),
        Stack("Stdlib.Map.add", 16, end=End.NO_RULE),
    ]
    assert totals(table_of(stacks), "task") == {
        "Web.reply": 1,
        "Log.flush": 2,
        "[Lwt, between tasks]": 4,
        "[outside any task]": 8,
        "[truncated: no unwind information]": 16,
    }


def test_promise_chains_of_any_length_fold_into_one_frame():
    profile = make_profile([f"main;{';'.join([LINK] * n)};Web.reply" for n in (1, 2, 300)])
    assert render(profile, "folded") == b"main;[Lwt resolution];Web.reply 3000000\n"
    raw = render(profile, "folded", raw_frames=True).splitlines()
    assert sorted(line.count(b";") for line in raw) == [5, 9, 1201]
    assert b"Lwt.resolve" in render(profile, "text")
