import random
from collections import Counter
from itertools import pairwise

from agent.profile.tables import Table
from agent.profile.view import build_view
from symbolize.unwind.end import End
from tests.agent.recordings import Stack, make_profile, render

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


def test_rows_by_module_and_by_line():
    stacks = [Stack("a;b", 2), Stack("xen:f", end=End.LEAF_ONLY)]
    assert totals(table_of(stacks), "module") == {"guest.xen": 2, "[xen]": 1}
    assert totals(table_of(stacks, lines=True), "line")["b (main.c:21)"] == 2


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
