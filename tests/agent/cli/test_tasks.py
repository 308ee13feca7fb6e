"""`tasks` on a guest that is stuck in many ways (tests/guests/sources/waiting.ml)."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from agent.cli import tasks_run
from agent.formats import FORMATS
from agent.profile.load import load_profile
from tests.agent.recordings import counts_of
from tests.symbolize.lwt.waiting import (
    STUCK,
    VERSIONS,
    Scenario,
    build,
    line_of,
    running,
    stuck_tasks,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("version", VERSIONS)
def test_each_task_of_a_stripped_process_is_counted_by_what_it_waits_for(agent, tmp_path, version):
    program = build(version, Scenario.STUCK, tmp_path)
    subprocess.run(["strip", program], check=True)
    with running([program]) as process:
        assert process.stdout.readline() == b"stuck\n"
        taken = agent("tasks", "--pid", process.pid, "-o", "a.unikprof")

    assert taken.status == 0, taken.errors
    folded = counts_of(agent("report", "a.unikprof", "-f", "folded").data)
    fiber = {"Parked.hold;[fiber]": 1} if version == 5 else {}
    assert stuck_tasks(folded) == STUCK | fiber
    assert re.search(
        rf"^ +7 .* \[mutex Waiting.never_released\]\n"
        rf" +Waiting.update_stock.\(fun\) \(waiting.ml:{line_of('update_stock')}\)\n"
        rf" +Waiting.handle_checkout.\(fun\) \(waiting.ml:{line_of('handle_checkout')}\)$",
        taken.output,
        re.MULTILINE,
    )


@pytest.fixture
def simulated(tmp_path):
    return "--simulate", "--elf", build(5, Scenario.STUCK, tmp_path)


def test_a_series_marks_what_never_moves_and_what_only_grows(agent, simulated, monkeypatch):
    # A simulated pause is so short that the true limit would never hold a snapshot back.
    monkeypatch.setattr(tasks_run, "_MOST_PAUSED", 0.002)

    taken = agent("tasks", *simulated, "-d", 0.5, "--interval", "1ms", "-o", "a.unikprof")

    assert taken.status == 0, taken.errors
    marks, times = {}, Counter()
    for stack, time in counts_of(agent("report", "a.unikprof", "-f", "folded").data).items():
        mark = re.match(r"\[simulated\];(\[never moved\]|\[only grew\])?", stack)[1]
        marks.setdefault(mark, set()).add(wait := stack.rpartition(";")[2])
        times[wait] += time
    assert marks["[only grew]"] == {"[mutex Waiting.backlog]"}
    assert marks[None] == {"[ready or running]"}
    assert "[mutex Waiting.never_released]" in marks["[never moved]"]
    profile = load_profile([Path("a.unikprof")])
    ((_, duration),) = profile.facts("snapshots")
    assert times["[mutex Waiting.never_released]"] == 7 * duration
    assert 0 < profile.tally.paused_time / duration <= 0.002


@pytest.mark.long
def test_every_format_takes_tasks_and_diff_pairs_them(agent, simulated):
    agent("tasks", *simulated, "-o", "now.unikprof")
    agent("tasks", *simulated, "-d", 0.3, "--interval", 0.1, "-o", "series.unikprof")

    for name in ("now.unikprof", "series.unikprof"):
        for format_name in FORMATS:
            result = agent("report", name, "-f", format_name, "-o", "out")
            assert result.status == 0, result.errors
        assert "handle_checkout" in agent("report", name, "--sort", "total").output
        assert not json.loads(agent("diff", name, name, "-f", "json").data)["changed"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--simulate", "--interval", 1], "goes with --duration"),
        (["--core", __file__, "-d", 1], "one moment"),
        (["--simulate"], "does not run native code of OCaml"),
    ],
)
def test_what_cannot_be_done_is_refused(agent, arguments, words):
    assert words in agent("tasks", *arguments).errors
