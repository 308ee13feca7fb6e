import io
import random
import re
from collections import Counter

import pytest

from agent.base.errors import AgentError
from agent.formats import Options, svg
from agent.profile.comparison import compare
from agent.profile.load import load_profile
from agent.recording.facts import Sample
from agent.recording.recorder import Recorder
from tests.agent.recordings import (
    PERIOD,
    TEXT_START,
    FakeNames,
    Stack,
    make_batch,
    make_header,
    make_profile,
    pack_stack,
)


def significant_changes(comparison):
    return {
        c.frame.name: round(100 * c.self.change) for c in comparison.changes if c.self.significant
    }


def test_only_changes_beyond_noise_are_significant():
    before = make_profile([Stack("m;a", 500), Stack("m;b", 400), Stack("m;c", 100)])
    after = make_profile([Stack("m;a", 700), Stack("m;b", 190), Stack("m;c", 107), Stack("m;d", 3)])
    comparison = compare(before, after)
    assert significant_changes(comparison) == {"a": 20, "b": -21}
    assert [change.frame.name for change in comparison.regressions(0.15)] == ["a"]
    assert comparison.regressions(0.25) == []


def test_runs_of_the_same_work_raise_no_alarm():
    chance, weights = random.Random(1), [1 / rank for rank in range(1, 41)]

    def run(samples):
        drawn = Counter(chance.choices(range(40), weights, k=samples))
        return make_profile([Stack(f"m;f{n}", count) for n, count in drawn.items()])

    assert not any(significant_changes(compare(run(1500), run(150))) for _ in range(20))


def test_a_few_heavy_samples_are_as_noisy_as_few_samples():
    before = make_profile([Stack("a", 1000)])
    assert (
        significant_changes(compare(before, make_profile([Stack("a", 1000), Stack("b", 2, 10**8)])))
        == {}
    )


def test_absolute_figures_do_not_blame_the_rest_for_a_speed_up():
    before = make_profile([Stack("a", 1000), Stack("b", 1000)])
    after = make_profile([Stack("a", 1000), Stack("b", 200)])
    assert significant_changes(compare(before, after)) == {"a": 33, "b": -33}
    assert significant_changes(compare(before, after, absolute=True)) == {"b": -40}


def partly_sampled(stacks, *unsampled):
    """With the milliseconds that each batch of 250 samples leaves unsampled."""
    profile = make_profile(stacks)
    for (_, figures, *_), time in zip(profile.runs[0].intervals, unsampled, strict=True):
        figures[3] += time * PERIOD
        figures[4] += time * PERIOD
    return profile


def test_absolute_figures_rest_on_the_time_that_was_counted():
    before = partly_sampled([Stack("a", 500), Stack("b", 500, PERIOD // 10)], 0, 0, 225, 225)
    same = compare(before, make_profile([Stack("a", 500), Stack("b", 500)]), absolute=True)
    assert {same.amounts(change.self) for change in same.changes} == {(500 * PERIOD,) * 2}
    slower = compare(before, make_profile([Stack("a", 500), Stack("b", 1300)]), absolute=True)
    assert significant_changes(slower) == {"b": 80}


def test_the_threshold_allows_for_what_was_not_sampled():
    stacks, after = [Stack("a", 2000), Stack("b", 2000)], [Stack("a", 2600), Stack("b", 1400)]
    assert significant_changes(compare(make_profile(stacks), make_profile(after)))
    assert not significant_changes(
        compare(partly_sampled(stacks, *[1000] * 16), make_profile(after))
    )


@pytest.mark.parametrize("cycle", [["map"], ["sort", "rev_sort"], ["a", "b", "a", "c"]])
def test_a_change_below_deep_recursion_is_coloured(cycle):
    def run(count):
        deep = [Stack(["m", *cycle * depth, "leaf"], count) for depth in range(1, 41)]
        return make_profile([*deep, Stack("m;rest", 200)])

    stream = io.BytesIO()
    svg.write_comparison(compare(run(1), run(6), absolute=True), stream, Options())
    leaves = re.findall(r"<title>leaf [^;]*; ([^<]*)", stream.getvalue().decode())
    assert leaves == ["16.7% (40.0 ms) before, 100.0% (240 ms) after"] * 2


def test_functions_are_paired_by_key_although_names_and_addresses_change():
    def build(name, padding):
        names, stream = FakeNames(TEXT_START + padding), io.BytesIO()
        stack = pack_stack([names.address_of(name)])
        names.functions[0] = names.functions[0]._replace(key="Web.fun#1")
        recorder = Recorder(stream, make_header(), [names.module(f"{name}.xen")])
        recorder.add(make_batch([Sample(0, 0, 1, 0, False, 0, stack)] * 200))
        return load_profile([io.BytesIO(stream.getvalue())])

    [change] = compare(build("Web.fun_130", 0), build("Web.fun_977", 4096)).changes
    assert (change.frame.name, change.self) == ("Web.fun_977", (1, 1, False))


def test_profiles_with_nothing_to_compare_are_refused():
    with pytest.raises(AgentError, match="second profile has no busy samples"):
        compare(make_profile(["a"]), make_profile([Stack("", idle=True)]))
    with pytest.raises(AgentError, match="share no event"):
        compare(make_profile(["a"]), make_profile(["a"], events=("cycles",)))
