"""The guests have the properties that make them worth testing against."""

import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from tests.guests import GUESTS, build


def sections_with_cfi(name):
    with ELFFile.load_from_path(build(name)) as elf:
        return [s.name for s in elf.iter_sections() if s.name.endswith("_frame") and s.data_size]


@pytest.mark.parametrize(
    ("name", "sections"),
    [("c-split", [".eh_frame"]), ("pv-split", [".debug_frame"]), ("pv-framepointer", [])],
)
def test_each_guest_has_only_its_own_kind_of_cfi(name, sections):
    assert sections_with_cfi(name) == sections


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, guest in GUESTS.items() if guest.ocaml])
def test_ocaml_guests_also_run_on_linux(name):
    assert subprocess.run([build(name), "100"], input=b"", timeout=60, check=False).returncode == 0
