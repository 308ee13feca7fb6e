"""`heap` on a process that says what it holds (tests/guests/sources/holders.ml)."""

import gzip
import json

import pytest

from tests.agent.targets.process import builds
from tests.symbolize.heap.holders import program, running

pytestmark = pytest.mark.slow

PROGRAMS = {
    "ocaml4": lambda: [program(4)],
    "ocaml5-stripped": lambda: [program(5, stripped=True)],
    "ocaml4-stripped": lambda: [program(4, stripped=True)],
    "ocaml5-pie": lambda: builds.ocaml_argv("ocaml5-holders"),
}


def string(length):
    return length // 8 * 8 + 16


def report(agent, holders, name="heap.unikprof"):
    taken = agent("heap", "--pid", holders.pid, "-o", name)
    assert taken.status == 0, taken.errors
    found = json.loads(agent("report", name, "-f", "json", "--limit", 0).data)
    return found, {row["name"]: row for row in found["events"][0]["rows"]}


def totals(rows):
    return {name: row["total_weight"] for name, row in rows.items()}


@pytest.mark.parametrize(
    "name",
    [*list(PROGRAMS)[:2], *(pytest.param(n, marks=pytest.mark.long) for n in list(PROGRAMS)[2:])],
)
def test_every_holder_has_the_bytes_that_the_runtime_counts(agent, name):
    with running(*PROGRAMS[name]()) as holders:
        holders.wait_until_asleep()
        found, rows = report(agent, holders)
    own, sizes, held = holders.counts, found["heap"], totals(rows)
    assert found["notes"] == []
    assert (sizes["live"], sizes["major_heap"]) == (
        pytest.approx(own["live"], abs=512),
        own["heap"],
    )
    assert sizes["live"] + sizes["uncollected"] + sizes["free"] == sizes["major_heap"]
    assert found["events"][0]["weight"] == sum(sizes[n] for n in sizes if n.endswith("live"))

    containers = {
        "table": "Hashtbl of 2,000 entries",
        "numbers": "list of 30,000 items",
        "names": "Map of 3,000 entries",
        "primes": "Set of 5,000 items",
        "jobs": "Queue of 4,000 items",
        "slots": "array of 6,000 items",
    }
    for variable, container in containers.items():
        assert (
            held[f"Holders.{variable}"] == held[f"Holders.{variable}: {container}"] == own[variable]
        )
    assert (rows["Holders.table"]["file"], rows["Holders.table"]["line"]) == ("holders.ml", 11)

    assert held["Holders.buffers: 50 Bigarrays"] == 50 * 4096
    assert held["Holders.buffers"] == own["buffers"] + 50 * 4096
    # Ten slices of 100 bytes keep their whole buffer, which malloc rounds up to pages.
    assert 1_000_000 <= held["Holders.views: Bigarray"] < 1_000_000 + 4096

    def retains(prefix, length, slack=1024):
        (size,) = (size for name, size in held.items() if name.startswith(prefix))
        return string(length) <= size < string(length) + slack

    assert retains("Holders.make_counter.(fun)", 70_000)
    assert retains("Holders.look_up: closure", 60_000)
    assert retains("Holders.left: shared", 90_000) and retains("[several roots]", 90_000)
    assert retains("Holders.weak_table:", 50_000)
    assert retains("Holders.converse: stack frame", 100_000)
    assert retains("[C roots]", 120_000) and retains("[finalisers]", 40_000)
    assert retains("Holders.parked: fiber" if "5" in name else "Holders.parked", 80_000)
    assert held["Holders.waiting: 201 Lwt promises"] > 200 * string(1000)


def test_what_grew_tops_the_diff_and_what_was_dropped_is_not_live(agent):
    with running(program(5)) as holders:
        report(agent, holders, "before.unikprof")
        holders.tell("grow")
        holders.tell("drop")
        holders.wait_until_asleep()
        after, _ = report(agent, holders, "after.unikprof")
    rows = json.loads(agent("diff", "before.unikprof", "after.unikprof", "-f", "json").data)["rows"]
    grown = ["Holders.table: Hashtbl of 4,000 entries", "Holders.buffers: 100 Bigarrays"]
    assert [row["name"] for row in rows[:2]] == grown
    assert after["heap"]["uncollected"] == pytest.approx(string(30_000), abs=512)
    assert after["heap"]["outside_uncollected"] == 20_000


def test_a_busy_program_is_caught_outside_the_collector_with_what_its_stack_holds(agent):
    with running(program(5)) as holders:
        holders.tell("spin")
        found, rows = report(agent, holders)
    assert found["notes"] == []
    assert totals(rows)["Holders.converse: stack frame"] >= string(100_000)
    assert totals(rows)["Holders.table"] == holders.counts["table"]


def test_the_default_outputs_and_every_format_hold_names_and_no_contents(agent, tmp_path):
    with running(program(4)) as holders:
        taken = agent("heap", "--pid", holders.pid)
    assert "Paused" in taken.errors and "not yet collected" in taken.output
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".html", ".unikprof"]
    (recording,) = tmp_path.glob("*.unikprof")
    for name in ("text", "json", "folded", "svg", "pprof"):
        data = agent("report", recording, "-f", name, "-o", "-").data
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        assert b"Holders.numbers" in data and b"SECRET" not in data, name


def test_another_program_is_refused_without_a_pause(agent, tmp_path):
    with running("sh", "-c", "echo ready; read line") as shell:
        refused = agent("heap", "--pid", shell.pid)
    assert refused.status == 1 and "OCaml 4.13, 4.14 or 5.3" in refused.errors
    assert "Paused" not in refused.errors and list(tmp_path.iterdir()) == []
