"""Short runs of the proof in proof.py."""

import subprocess

import pytest

from tests.symbolize.lwt.proof import Proof
from tests.symbolize.lwt.waiting import SOURCE_LINES, VERSIONS, Scenario, build, line_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("version", VERSIONS)
def test_every_way_to_wait_is_followed_in_a_stripped_image(version, tmp_path):
    elf, stripped = build(version, Scenario.EVERY_FORM, tmp_path), tmp_path / "stripped"
    subprocess.run(["strip", elf, "-o", stripped], check=True)

    verdicts, askers = Proof(elf, stripped).verdicts(600, stride=150)

    assert verdicts.keys() <= {"right", "marked"}
    assert verdicts["right"] >= 0.99 * verdicts.total()
    forms = {n for n, line in enumerate(SOURCE_LINES, 1) if " = at __LINE__ p in" in line}
    assert askers >= {*forms, line_of("nest"), line_of("finish_with")}


@pytest.mark.parametrize(
    ("version", "count", "stride"),
    [
        (5, 1500, 100),
        *(pytest.param(version, 100_000, 3, marks=pytest.mark.long) for version in (4, 5)),
    ],
)
def test_collections_that_move_a_chain_never_make_it_wrong(version, count, stride, tmp_path):
    proof = Proof(build(version, Scenario.SMALL_HEAP, tmp_path))

    verdicts, _ = proof.verdicts(count, stride)

    assert verdicts.keys() <= {"right", "marked"}
    assert proof.collecting["right"] > 2 * proof.collecting["marked"]
    assert proof.collecting["marked"] == verdicts["marked"]


def test_recursion_is_folded(tmp_path):
    proof = Proof(build(5, Scenario.EVERY_FORM, tmp_path))
    while line_of("nest") not in proof.truth():
        proof.run(100)

    functions, _ = proof.await_stack()

    assert [function.line for function in functions].count(line_of("nest")) == 1
