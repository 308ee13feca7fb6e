"""`--await` and `--stalls` on recordings that are made up."""

import gzip
import json

import pytest

from tests.agent.profile.test_await_stacks import STACKS, WOKEN, stalled
from tests.agent.recordings import Stack, make_recording


@pytest.fixture(autouse=True)
def recordings(tmp_path):
    more_orders = [*STACKS, Stack(WOKEN, 600, waiters="Web.serve;Web.order")]
    stalls = [stalled(150), STACKS[0], stalled(300)]
    for name, stacks in (("a", STACKS), ("b", more_orders), ("c", ["main"]), ("d", stalls)):
        (tmp_path / f"{name}.unikprof").write_bytes(make_recording(stacks))


def test_diff_finds_the_handler_that_grew(agent):
    found = json.loads(agent("diff", "a.unikprof", "b.unikprof", "--await", "-f", "json").data)

    assert "Web.order" in [row["name"] for row in found["rows"]]


def test_an_export_has_await_stacks(agent):
    exported = agent("report", "a.unikprof", "--await", "--focus", "Web.order", "-f", "pprof")

    assert exported.errors == ""
    assert b"Web.order" in gzip.decompress(exported.data)


def test_stalls_are_listed_longest_first(agent):
    lines = agent("report", "d.unikprof", "--stalls").output.splitlines()

    assert [line.split() for line in lines[-6:]] == [
        ["0.45", "s", "300", "ms", "0.0%", "Db.read", "(main.ml:30)"],
        *(["Web.serve"], ["Web.index"], ["Db.read"]),
        ["0.00", "s", "150", "ms", "0.0%", "Db.read", "(main.ml:30)"],
        ["the", "same", "as", "at", "0.45", "s"],
    ]
    assert "No stall was seen" in agent("report", "a.unikprof", "--stalls").output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["c.unikprof", "--await"], "c.unikprof has no await stacks"),
        (["a.unikprof", "--await", "--by", "task"], "physical stacks"),
        (["a.unikprof", "--stalls", "-f", "svg"], "text or json"),
        (["a.unikprof", "--stalls", "--lines"], "do not apply"),
        (["a.unikprof", "--stalls", "--memory"], "one of them"),
    ],
)
def test_what_cannot_be_shown_is_refused(agent, arguments, words):
    result = agent("report", *arguments)

    assert result.status == 1
    assert words in result.errors
