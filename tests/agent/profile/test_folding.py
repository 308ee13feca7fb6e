import pytest

from agent.profile.folding import fold
from agent.profile.view import Frame, build_view
from tests.agent.recordings import Stack, make_profile

BOOT = "start;init;startup;entry"
WORK = ";".join(f"w{n}" for n in range(8))
TRUNK = "[4 frames from start to entry]"


def drawn(*stacks):
    """Each stack as it is drawn, with `*N` after a frame that stands for N."""
    view = build_view(make_profile(stacks), idle=True, fold_lwt=False)
    graph, paths = fold([view]), []
    for stack in dict.fromkeys(view.samples.stacks):
        node, names = graph.nodes[stack], []
        while node:
            count = f"*{graph.repeats[node]}" if graph.repeats[node] > 1 else ""
            names.insert(0, graph.frames[graph.tree.keys[node]].name + count)
            node = graph.tree.parents[node]
        paths.append(";".join(names))
    return paths


def test_the_trunk_ends_before_the_frame_at_which_the_work_divides():
    stacks = Stack(f"{BOOT};loop;a;{WORK}", 150), Stack(f"{BOOT};loop;b", 50), "start;init;irq"
    assert drawn(*stacks) == [f"{TRUNK};loop;a;{WORK}", f"{TRUNK};loop;b", f"{TRUNK};irq"]


def test_the_end_of_a_lone_stack_and_a_short_trunk_are_kept():
    assert drawn(f"{BOOT};{WORK}") == [f"{TRUNK};{WORK}"]
    assert drawn(f"a;b;c;{WORK}") == [f"a;b;c;{WORK}"]


def test_one_root_among_several_is_no_trunk():
    assert drawn(Stack(f"{BOOT};{WORK}", 3), "other") == [f"{BOOT};{WORK}", "other"]


def test_a_linux_guests_process_keeps_its_frames():
    view = build_view(make_profile([f"nginx;{BOOT};{WORK}"]))
    view.frames[:] = [Frame("nginx") if each.name == "nginx" else each for each in view.frames]
    assert fold([view]).tree.size == view.tree.size


def test_idle_stacks_have_a_trunk_of_their_own():
    stacks = Stack(f"{BOOT};{WORK}"), Stack(f"{BOOT};{WORK}", idle=True)
    assert drawn(*stacks) == [f"{TRUNK};{WORK}", f"[idle];{TRUNK};{WORK}"]


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        (f"{BOOT};{'map;' * 600}f", f"{TRUNK};map*600;f"),
        (f"m;{'a;b;' * 5}f", "m;a;b*5;f"),
        ("m;a;b;b;b;a;b;f", "m;a;b*4;f"),
        ("m;Lwt.callback;Lwt.resolve;Lwt.callback;f", "m;[Lwt resolution];f"),
        (f"m;{'a;Lwt.callback;Lwt.resolve;' * 3}f", "m;a;[Lwt resolution]*3;f"),
    ],
)
def test_recursion_is_drawn_once_with_its_depth(stack, expected):
    assert drawn(stack) == [expected]
