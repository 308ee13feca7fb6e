import re
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import sim
from sim.errors import SimulationError
from sim.machine.image import load_image
from sim.machine.machine import Machine
from sim.machine.requests import Shutdown, Sleep
from sim.toolstack import STAND_IN
from tests.guests import GUESTS, build
from tests.sim.helpers import domain_named, single_step

RSP = 7


def function_range(elf, name):
    with elf.open("rb") as stream:
        (symbol,) = ELFFile(stream).get_section_by_name(".symtab").get_symbol_by_name(name)
    return range(symbol["st_value"], symbol["st_value"] + symbol["st_size"])


def test_running_many_instructions_ends_where_stepping_does():
    stepped, run = Machine(STAND_IN), Machine(STAND_IN)
    registers = next(islice(single_step(stepped), 5000, None))
    left = 5000
    while left:
        left -= run.run(left)[0]
    assert run.processors[0].registers() == registers


@pytest.mark.parametrize("name", ["c-split", "pv-split", "c-remap"])
def test_a_steady_sampler_sees_the_split_and_every_instruction_of_a_loop(name):
    elf = build(name)
    host = sim.open_host(elf=elf)
    processor = domain_named(host, sim.DEFAULT_DOMAIN).machine.processors[0]
    seen = Counter()
    for tick in range(1, 2401):  # four rounds
        host.sleep_until(tick * 200_000)
        seen[processor.rip] += 1
    for function, share in GUESTS[name].split.items():
        code = function_range(elf, function)
        counts = [count for rip, count in seen.items() if rip in code and count > 5]
        assert sum(counts) / seen.total() == pytest.approx(share, abs=0.02)
        assert len(counts) >= 6
        assert max(counts) < 2 * min(counts)


@pytest.mark.parametrize("name", ["pv-split", "c-remap"])
def test_memory_is_read_through_the_guests_page_tables(name):
    machine = Machine(build(name))
    machine.run(20_000)
    return_address = machine.read(machine.processors[0].registers()[RSP], 8)
    assert int.from_bytes(return_address, "little") in function_range(build(name), "serve")
    assert machine.read(1 << 45, 8) is None


def test_a_halted_guest_stands_after_its_hlt():
    machine = Machine(build("c-bursts"))
    assert machine.run(20_000_000)[1] == Sleep(5_000_000)
    assert machine.read(machine.processors[0].rip - 1, 1) == b"\xf4"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in GUESTS if re.match("ocaml.-(split|torture)", name)]
)
def test_ocaml_guests_are_past_their_start_up_and_keep_running(name):
    host = sim.open_host(elf=build(name))
    host.sleep_until(500_000_000)
    domain = domain_named(host, sim.DEFAULT_DOMAIN)
    assert (domain.shutdown, domain.cpu_time(host.now())) == (None, 500_000_000)
    code = function_range(build(name), "caml_call_gc")
    processor = domain.machine.processors[0]
    deadline = processor.retired + 3_000_000
    while processor.rip not in code:
        assert processor.retired < deadline
        domain.machine.run(10)  # fewer instructions than one pass through it takes


def patched_stand_in(folder, code):
    image = bytearray(STAND_IN.read_bytes())
    with STAND_IN.open("rb") as stream:
        (offset,) = ELFFile(stream).address_offsets(function_range(STAND_IN, "_start").start)
    image[offset : offset + len(code)] = code
    (folder / "guest").write_bytes(image)
    return folder / "guest"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (b"\x0f\x0b", "Invalid instruction"),
        (b"\x48\xa1" + (1 << 40).to_bytes(8, "little"), "exception"),
        (b"\xb8\x11\0\0\0\x0f\x01\xc1", "hypercall 17 .* is not modelled"),
    ],
)
def test_a_guest_that_faults_at_once_is_refused(tmp_path, code, message):
    with pytest.raises(SimulationError, match=f"cannot run .*{message}"):
        sim.open_host(elf=patched_stand_in(tmp_path, code))


@pytest.mark.parametrize(("code", "reason"), [(0, "poweroff"), (1, "reboot"), (99, "crash")])
def test_a_guest_can_shut_down(tmp_path, code, reason):
    program = (
        b"\xbe\0\0\x08\0"  # mov $0x80000, %esi
        b"\xc6\x06%c"  # movb $code, (%rsi)
        b"\xe6\xe9"  # out %al, $0xe9: Xen's log port
        b"\xb8\x1d\0\0\0"  # mov $__HYPERVISOR_sched_op, %eax
        b"\xbf\x02\0\0\0"  # mov $SCHEDOP_shutdown, %edi
        b"\x0f\x01\xc1"  # vmcall
    )
    machine = Machine(patched_stand_in(tmp_path, program % code))
    assert machine.run(100)[1] == Shutdown(reason)


def test_a_later_fault_crashes_the_domain(tmp_path):
    host = sim.open_host()
    domain = host.xl.create("faulty", patched_stand_in(tmp_path, b"\x0f\x0b"))
    host.sleep_until(10_000_000)
    assert domain.shutdown == "crash"
    assert "Invalid instruction" in domain.fault


@pytest.mark.parametrize("length", [0, 10, 100, 300])
def test_a_cut_file_is_refused(tmp_path, length):
    (tmp_path / "cut").write_bytes(STAND_IN.read_bytes()[:length])
    with pytest.raises(SimulationError, match="cannot run"):
        sim.open_host(elf=tmp_path / "cut")


def test_a_damaged_header_or_note_is_refused_or_harmless(tmp_path):
    with STAND_IN.open("rb") as stream:
        (note,) = ELFFile(stream).iter_segments("PT_NOTE")
    refused = 0
    for position in (*range(64), *range(note["p_offset"], note["p_offset"] + note["p_filesz"])):
        image = bytearray(STAND_IN.read_bytes())
        image[position] = 0x41
        (path := tmp_path / str(position)).write_bytes(image)
        try:
            load_image(path)
        except SimulationError:
            refused += 1
    assert refused > 20


def test_a_linux_program_is_refused():
    with pytest.raises(SimulationError, match="no Xen notes"):
        sim.open_host(elf=Path("/bin/sh"))


def test_without_unicorn_the_error_names_the_extra():
    script = "import sys; sys.modules['unicorn'] = None; import sim; sim.open_host()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "SimulationError: the simulator needs unicorn" in result.stderr
    assert "pip install '.[sim]'" in result.stderr


@pytest.mark.slow
def test_the_shipped_guest_is_what_its_source_builds(tmp_path):
    built = tmp_path / "guest.xen"
    subprocess.run(["make", "-sC", STAND_IN.parent, f"OUTPUT={built}"], check=True)
    assert built.read_bytes() == STAND_IN.read_bytes()
    assert bytes(STAND_IN.parent) not in built.read_bytes()
