import re

import pytest

from agent.formats.pprof import encode
from agent.recording.code import Line
from tests.agent.formats.other_tools import examples as ex
from tests.agent.formats.other_tools.consumers import pprof, pprof_stacks
from tests.agent.recordings import Stack, make_profile, render

pytestmark = pytest.mark.slow


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "profile.pb.gz").write_bytes(content)
        return tmp_path / "profile.pb.gz"

    return save


def test_every_sample_has_its_whole_stack(save):
    assert pprof_stacks(save(render(ex.varied_profile(), "pprof"))) == ex.SHOWN
    assert pprof_stacks(save(render(ex.varied_profile(), "pprof", idle=True))) == ex.SHOWN_WITH_IDLE


def test_the_top_is_by_time_and_says_that_the_run_was_simulated(save):
    top = pprof(save(render(ex.varied_profile(), "pprof")), "-top")
    assert f"Profile of {ex.HOSTILE_SHOWN} (simulated)" in top
    assert "Total samples = 73ms" in top
    assert re.search(r"30ms +41\.10% .* slow", top)


def test_samples_can_be_picked_by_vcpu_and_by_the_callers_labels(save):
    path = save(encode(ex.varied_profile(), labels={"rack": "b4"}))
    assert pprof_stacks(path, "-tagfocus=vcpu=^1$") == {("main", "slow"): 10}
    assert pprof_stacks(path, "-tagfocus=vcpu=^0$").total() == 43
    assert pprof_stacks(path, "-tagfocus=rack=b4") == ex.SHOWN


def test_each_event_is_a_sample_type(save):
    stacks = [Stack("a", 4, 1000), Stack("b", 3, 50, event=1)]
    path = save(render(make_profile(stacks, events=("cycles", "cache-misses")), "pprof"))
    assert re.search(r"4000 +100% +a\n", pprof(path, "-top"))
    assert re.search(r"150 +100% +b\n", pprof(path, "-top", "-sample_index=cache-misses"))


def test_inlined_calls_have_their_lines(save):
    profile = make_profile(["outer"])
    lines = (Line("inner", "util.h", 5), Line("outer", "main.c", 12))
    profile.locations[0] = profile.locations[0]._replace(lines=lines)
    stacks = pprof_stacks(save(render(profile, "pprof")), "-lines")
    assert stacks == {("outer main.c:12", "inner util.h:5 (inline)"): 1}


def test_a_run_without_samples_opens(save):
    assert "samples/count cpu/nanoseconds" in pprof(save(render(make_profile([]), "pprof")), "-raw")
