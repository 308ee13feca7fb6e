import json
from collections import Counter

import pytest

from tests.agent.formats.other_tools import examples as ex
from tests.agent.formats.other_tools.consumers import firefox_profiler
from tests.agent.recordings import Stack, make_profile, render


def stacks_of(thread):
    stacks, table = Counter(), thread["stackTable"]
    for stack in thread["samples"]["stack"]:
        names = []
        while stack is not None:
            function = thread["frameTable"]["func"][table["frame"][stack]]
            names.append(thread["stringArray"][thread["funcTable"]["name"][function]])
            stack = table["prefix"][stack]
        stacks[tuple(reversed(names))] += 1
    return stacks


def functions(ask, thread):
    found = ask("thread", "functions", "--thread", thread)["functions"]
    return {each["name"]: (each["selfSamples"], each["totalSamples"]) for each in found}


def test_every_sample_has_its_whole_stack():
    document = json.loads(render(ex.varied_profile(), "firefox", idle=True))
    assert sum(map(stacks_of, document["threads"]), Counter()) == ex.SHOWN_WITH_IDLE


@pytest.mark.long
def test_the_profiler_shows_each_vcpu_with_its_milliseconds(tmp_path):
    (tmp_path / "run.json").write_bytes(render(ex.varied_profile(), "firefox"))
    with firefox_profiler(tmp_path / "run.json") as ask:
        threads = {each["name"]: each["cpuMs"] for each in ask("thread", "list")["threads"]}
        first, second = functions(ask, "t-0"), functions(ask, "t-1")
    assert list(threads) == [f"{ex.HOSTILE_SHOWN} vCPU {n} (simulated)" for n in (0, 1)]
    assert min(threads.values()) > 0
    assert second == {"main": (0, 30), "slow": (30, 30)}
    assert (first[ex.HOSTILE_SHOWN], first["main"], first[ex.DEEP[-1]]) == ((7, 7), (0, 38), (1, 1))
    assert sum(own for own, _ in first.values()) == 43


@pytest.mark.long
def test_the_profiler_counts_events_and_opens_an_empty_run(tmp_path):
    profile = make_profile([Stack("a", 4, 1000)], events=("cycles",))
    for content, expected in ((profile, {"a": (4000, 4000)}), (make_profile([]), {})):
        (tmp_path / "run.json").write_bytes(render(content, "firefox"))
        with firefox_profiler(tmp_path / "run.json") as ask:
            assert functions(ask, "t-0") == expected
