"""Which image is used and what it names, through the command line on real Xen."""

import re
from collections import Counter

import pytest

from symbolize.image import open_image
from symbolize.lookup import Names
from tests import guests
from tests.agent.targets.xen import runs
from tests.symbolize.programs import strip

pytestmark = pytest.mark.xen("4.17")

BUSIEST = {"Split.compress", "Split.compress_task.(fun) (split.ml:19)", "Stdlib.Map.add"}
UNNAMED = re.compile(r"(^|\.)sub_[0-9a-f]+\b|^0x")


def record(lab, domain):
    """There are enough samples for each function that the tests look for to be certain."""
    return runs.record(lab, domain, "-F", 999, until=runs.has_samples(1000))


def frames(lab, *options):
    """How often each frame occurs in the recording."""
    folded = lab.run("unikprof-agent", "report", "run.unikprof", "-f", "folded", *options).stdout
    counts = Counter()
    for stack, _, count in (line.rpartition(" ") for line in folded.splitlines()):
        for frame in stack.split(";"):
            counts[frame] += int(count)
    return counts


@pytest.mark.long
def test_a_stripped_guest_has_ocaml_names_and_gains_the_rest_later(lab, tmp_path):
    full = guests.build("ocaml5-split")
    domain = lab.create_guest(strip(full, tmp_path / "bare.xen"))
    done = record(lab, domain)
    assert "bare.xen.debug" in done.stdout + done.stderr
    counts = frames(lab, "--raw-frames")
    ocaml = {f.start for f in Names(open_image(full)).functions() if f.language == "ocaml"}
    names = {
        f.name for f in Names(open_image(tmp_path / "bare.xen")).functions() if f.start in ocaml
    }
    sampled = {name: count for name, count in counts.items() if name in names}
    named = sum(count for name, count in sampled.items() if not UNNAMED.search(name))
    assert sampled.keys() >= BUSIEST
    assert named >= 0.85 * sum(sampled.values())
    assert "caml_main" not in counts
    lab.put(full, "/guests/full.xen")
    assert "caml_main" in frames(lab, "--elf", "/guests/full.xen")


def test_a_wrong_elf_is_refused(lab):
    domain = lab.create_guest("c-split")
    lab.put(guests.build("c-deep"), "/guests/other.xen")
    refusal = lab.run(*runs.command(domain, "-d", 1, "--elf", "/guests/other.xen"), check=False)
    assert refusal.returncode != 0
    assert re.search(r"other\.xen differs from the guest's code at 0x", refusal.stderr)
    assert lab.shell("ls").stdout == ""


@pytest.mark.long
def test_a_rebuilt_image_is_set_aside_for_the_guests_memory(lab):
    domain = lab.create_guest("ocaml5-split")
    lab.put(guests.build("ocaml5-torture"), domain.elf)
    assert "rebuilt" in record(lab, domain).stderr
    counts = frames(lab)
    assert counts.keys() >= BUSIEST
    assert not any(name.startswith("Torture") for name in counts)
    refusal = lab.run("unikprof-agent", "report", "run.unikprof", "--elf", domain.elf, check=False)
    assert "not the image that was recorded" in refusal.stderr


@pytest.mark.long
def test_with_no_elf_stacks_come_from_memory_and_names_later(lab):
    domain = lab.create_guest("c-split")
    lab.run("mv", domain.elf, "/guests/kept.xen")
    assert "own memory" in record(lab, domain).stderr
    counts = frames(lab, "--elf", "/guests/kept.xen")
    leaves = counts["compress"] + counts["checksum"] + counts["encrypt"]
    assert counts["serve"] >= leaves > 0


@pytest.mark.long
def test_with_no_elf_and_no_eh_frame_only_leaves_are_recorded(lab):
    domain = lab.create_guest("pv-split")
    lab.run("mv", domain.elf, "/guests/kept.xen")
    assert "no callers" in record(lab, domain).stderr
    counts = frames(lab, "--elf", "/guests/kept.xen")
    assert counts["compress"] > 0
    assert "guest_main" not in counts
