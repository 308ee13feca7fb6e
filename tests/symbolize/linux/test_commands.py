"""What the commands show of the crafted kernel."""

import json
import re
from array import array

import pytest
from click.testing import CliRunner

from agent.base.errors import AgentError
from agent.cli.main import cli
from agent.recording.facts import Batch, Header, Sample, Tally
from agent.recording.recorder import Recorder
from agent.targets.xen.boot_watch import BootWatch
from agent.targets.xen.linux.target import VcpuWalker
from hypercall.guest_memory import GuestMemory
from symbolize.linux.addresses import UNKNOWN_CODE
from symbolize.linux.kernel import LINKED_AT
from tests.cache import run_tool
from tests.symbolize.linux.crafted import BODY, BUILD_ID, STACK, TEXT, Linux, at, saved_registers
from tests.symbolize.linux.processes import in_system_call, start_program

pytestmark = pytest.mark.slow

THREAD = [0, at("ret_from_fork")]


def run(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def dump(guest, context, folder, *options):
    (folder / "core").write_bytes(guest.core(context))
    return run("dump", "--core", folder / "core", *options)


def test_dump_shows_the_task_and_each_frames_file(program, tmp_path):
    guest = Linux()
    guest.run_task(b"a\x1b[2Jb", 42)
    lines = dump(guest, in_system_call(guest, start_program(guest, program)), tmp_path).splitlines()
    assert lines[-6] == r"vCPU 0: busy, in a\x1b[2Jb (pid 42)"
    assert lines[-5].split()[1:] == [hex(at("sys_read", BODY)), "sys_read+0x10"]
    assert lines[-1].split()[1:] == ["0x1004", "_start+0x4", "in", "/usr/bin/app"]


def test_a_panic_is_the_cause_of_death(tmp_path):
    guest = Linux()
    assert "a kernel panic" in dump(guest, guest.stopped_at(at("panic", BODY), THREAD), tmp_path)


def test_another_system_gets_its_running_address_and_one_sentence(tmp_path):
    guest = Linux()
    guest.ram[:] = guest.ram.replace(b"0\x001\x002\x00", bytes(6))
    shown = dump(guest, guest.stopped_at(at("copy", BODY)), tmp_path)
    assert "neither a unikernel nor a Linux" in shown and hex(at("copy", BODY)) in shown


def test_a_vmlinux_with_the_build_id_adds_lines(tmp_path):
    guest, line = Linux(), 2 + at("panic", BODY) - TEXT
    (tmp_path / "kernel.s").write_text(".globl _start; _start:\n" + "nop\n" * 1024)
    link = f"-Wl,--build-id=0x{BUILD_ID.hex()},-Ttext={LINKED_AT:#x}"
    run_tool("gcc", "-g", "-nostdlib", "-static", link, "kernel.s", "-o", "vmlinux", cwd=tmp_path)
    context = guest.stopped_at(at("panic", BODY), THREAD)
    for option in (("--elf", tmp_path / "vmlinux"), ("--debug-dir", tmp_path)):
        shown = dump(guest, context, tmp_path, "--lines", *option)
        assert re.search(rf"panic\+0x10  at \S*kernel.s:{line}\n", shown)


def test_another_builds_image_is_refused(program):
    with pytest.raises(AgentError, match=r"Linux 6\.12\.0-test, whose build id is 000102"):
        Linux().attach(elf=program)


@pytest.fixture(scope="module")
def recording(program, tmp_path_factory):
    """Its weights are 1, 2, 4, 8, 16 and 32."""
    guest, timer = Linux(), "asm_sysvec_apic_timer_interrupt"
    user, system, samples = start_program(guest, program), guest.attach(), []

    def sample(context):
        vcpu = VcpuWalker(GuestMemory(guest, 0, True), True, system.walker)
        stack, end, _ = vcpu.walk(context)
        samples.append(Sample(0, 0, 1 << len(samples), 0, False, end, stack))

    guest.run_task("pool", 42, process="server")
    sample(guest.stopped_at(**user))
    guest.run_task("server", 42)
    sample(in_system_call(guest, user))
    guest.run_task("server", 43)
    sample(in_system_call(guest, user))
    guest.run_task("swapper/0", 0, kernel_thread=True)
    guest.write_words(STACK + 512, *THREAD)
    sample(guest.stopped_at(at(timer, BODY), saved_registers(at("do_idle", BODY), STACK + 512)))
    sample(guest.stopped_at(at("copy", BODY), [0, at("do_idle"), *THREAD]))
    samples.append(Sample(0, 0, 32, 0, True, 0, b""))
    path, samples = tmp_path_factory.mktemp("linux") / "run.unikprof", system.finish(samples)
    with path.open("wb") as stream:
        recorder = Recorder(stream, Header("guest", "domain", 1, 0, 99), system.modules)
        recorder.add(Batch(samples, Tally(duration=63, cpu_time=31)))
        recorder.finish()
    return path


def event_of(recording, *options):
    return json.loads(run("report", recording, "--format", "json", *options))["events"][0]


def test_an_idle_task_that_polls_is_idle_and_its_interrupts_are_not(recording):
    split = {part: weight for part, weight in event_of(recording)["split"].items() if weight}
    assert split == {"user": 1, "kernel": 6, "interrupts": 8, "idle": 48}


def test_by_process_gives_each_processs_name_and_id(recording):
    rows = {
        row["name"]: row["self_weight"] for row in event_of(recording, "--by", "process")["rows"]
    }
    assert rows == {"server (pid 42)": 3, "server (pid 43)": 4, "swapper/0 (pid 0)": 8}


def test_stacks_stand_under_their_tasks_name_whatever_the_process(recording):
    lines = run("report", recording, "--format", "folded").splitlines()
    assert sorted(line.split(";")[0] for line in lines) == ["pool", "server", "swapper/0"]


@pytest.mark.parametrize("ending", ["html", "svg", "pb.gz", "perf.data"])
def test_each_format_takes_the_addresses(recording, tmp_path, ending):
    run("report", recording, "-o", tmp_path / f"out.{ending}")
    assert 0 < (tmp_path / f"out.{ending}").stat().st_size < 1 << 20


@pytest.mark.parametrize(("leaf", "is_linux"), [(at("copy"), False), (UNKNOWN_CODE, True)])
def test_a_boot_is_looked_for_a_few_times_and_only_on_a_sign(leaf, is_linux):
    watch = BootWatch()

    def searches(address):
        watch.observe([Sample(0, 0, 1, 0, False, 0, array("Q", [address]).tobytes())], is_linux)
        return [second for second in range(1000) if watch.is_due(second * 10**9)]

    assert searches(0x10_0000) == []
    assert searches(leaf) == [0, 1, 3, 7, 15, 31, 63]
