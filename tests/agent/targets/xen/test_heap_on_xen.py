"""`heap` finds the two leaks of tests/guests/sources/leak.ml, before and after its death."""

import json
import re

import pytest

from tests.waiting import wait_until

TABLE, BUFFERS = (
    r"Leak\.sessions: Hashtbl of ([\d,]+) entries",
    r"Leak\.replies: ([\d,]+) Bigarrays",
)


def counts(rows):
    """The top two rows must be the leaks. The guest adds a buffer for every 16 entries."""
    found = [
        re.fullmatch(*pair)
        for pair in zip((TABLE, BUFFERS), (r["name"] for r in rows), strict=False)
    ]
    assert all(found), rows[:2]
    entries, buffers = (int(match[1].replace(",", "")) for match in found)
    assert abs(entries - 16 * buffers) <= 32
    return entries


def agent(lab, *arguments):
    return lab.run("unikprof-agent", *arguments).stdout


@pytest.mark.long
@pytest.mark.parametrize("name", ["ocaml4-leak", "ocaml5-leak"])
def test_both_leaks_top_the_diff_of_two_snapshots(lab, name):
    guest = lab.create_guest(name)

    def has_grown_to(size, path):
        taken = lab.run("unikprof-agent", "heap", "-D", guest.name, "-o", path, check=False)
        if taken.returncode:
            assert "try again" in taken.stderr  # it is still starting
            return 0
        weight = json.loads(agent(lab, "report", path, "-f", "json"))["events"][0]["weight"]
        return weight if weight >= size else 0

    before = wait_until(lambda: has_grown_to(100_000, "before.unikprof"), seconds=300)
    wait_until(lambda: has_grown_to(before + 200_000, "after.unikprof"), seconds=300)
    diff = json.loads(agent(lab, "diff", "before.unikprof", "after.unikprof", "-f", "json"))
    counts(diff["rows"])
    assert not guest.is_paused()


@pytest.mark.long
@pytest.mark.parametrize("name", ["ocaml4-exhaust", "ocaml5-exhaust"])
def test_the_holders_are_named_after_memory_has_run_out(lab, name):
    guest = lab.create_guest(name, on_crash="preserve", on_poweroff="preserve")
    wait_until(lambda: set("cs") & set(guest.status().state), seconds=300, step=0.5)
    preserved = json.loads(agent(lab, "heap", "-D", guest.name, "-f", "json", "-o", "-"))
    assert counts(preserved["events"][0]["rows"]) > 20_000
