"""A short run of the proof in proof.py."""

import dataclasses
import itertools
import subprocess

import pytest

from symbolize.image import open_image
from symbolize.ocaml.corrections import OcamlCorrections
from symbolize.runtimes import build_table
from symbolize.unwind.end import End
from symbolize.unwind.inputs import read_inputs
from symbolize.unwind.table import table_from
from symbolize.unwind.walker import Walker
from tests import guests
from tests.symbolize.unwind.proof import compare_with_shadow, faults, guest_states, totals

ROUNDS = {"ocaml4-torture": "camlTorture__round_", "ocaml5-torture": "camlTorture.round_"}
PAST_START_UP = 4_000_000


def one_round(name):
    """The frames outside the round do not change during it, so one walk supplies those."""
    elf = guests.build(name)
    run = guest_states(elf, ROUNDS[name], PAST_START_UP)
    first = next(run)
    (_, *outer), end = Walker([(build_table(open_image(elf)), 0)]).walk(
        first.memory, first.registers
    )
    assert end == End.ROOT
    for state in itertools.takewhile(lambda state: state.pc != outer[0] + 1, run):
        yield dataclasses.replace(state, callers=state.callers + outer)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param("ocaml4-torture", marks=pytest.mark.long), "ocaml5-torture"]
)
def test_every_instruction_of_a_torture_round(name):
    elf = guests.build(name)
    verdicts = compare_with_shadow(Walker([(build_table(open_image(elf)), 0)]), one_round(name))
    counts = totals(verdicts)

    assert counts.total() > 50_000
    assert set(counts) <= {"right", "truncated"}, faults(verdicts, elf)
    assert counts["right"] / counts.total() >= 0.999, faults(verdicts, elf)


@pytest.mark.long
def test_the_proof_catches_plain_cfi():
    image = open_image(guests.build("ocaml4-torture"))
    inputs = read_inputs(image)
    unrecognised = inputs.text.replace(bytes.fromhex("49 f7 86"), bytes(3))
    walker = Walker([(table_from(inputs._replace(text=unrecognised), OcamlCorrections()), 0)])
    counts = totals(compare_with_shadow(walker, one_round("ocaml4-torture")))

    assert counts["right"] / counts.total() < 0.95
    assert counts["wrong"]


@pytest.mark.parametrize("name", ["c-deep", "pv-split", "pv-framepointer"])
def test_the_first_instructions_of_a_c_guest(name):
    elf = guests.build(name)
    run = itertools.islice(guest_states(elf, guests.GUESTS[name].root), 2000)

    assert totals(compare_with_shadow(Walker([(build_table(open_image(elf)), 0)]), run)) == {
        "right": 2000
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ROUNDS)
def test_a_stripped_image_gives_the_same_table(name, tmp_path):
    elf, stripped = guests.build(name), tmp_path / "stripped"
    subprocess.run(["strip", elf, "-o", stripped], check=True)

    assert build_table(open_image(stripped)) == build_table(open_image(elf))
