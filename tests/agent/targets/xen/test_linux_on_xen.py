"""Debian's kernels as guests of real Xen. Each Xen gets the kernel of its own dom0."""

import io
from collections import Counter
from contextlib import suppress

import pytest
from click.testing import CliRunner

from agent.base.errors import AgentError
from agent.cli.main import cli
from agent.profile.load import load_profile
from agent.recording.code import KERNEL_LABEL
from symbolize.linux.kernel import LINKED_AT
from symbolize.unwind.end import End
from tests.agent.service.dom0 import Service
from tests.agent.service.test_on_xen import stored
from tests.agent.targets.xen import runs
from tests.agent.targets.xen.linux_guests import create_linux
from tests.guests.linux import LOAD_MODULES, WORKERS
from tests.lab.errors import LabError
from tests.waiting import wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(1500)]

SAMPLES = 2000
CUT = "[truncated: user stack]"
# Each of these functions can only be reached through these, in this order.
PATHS = {
    "compress": ["computer", "_start", "main", "compute", "qsort_r", "compare"],
    "get_random_bytes_user": ["reader", "main", "read_random", "read", "do_syscall_64", "vfs_read"],
    "wp512_process_buffer": ["hasher", "main", "hash", "write", "do_syscall_64", "hash_sendmsg"],
    "__udp4_lib_rcv": ["sender", "main", "send_packets", "udp_sendmsg", "net_rx_action"],
}


def stacks_of(profile):
    """The names of each busy sample's frames, outermost first, and why its stack ends."""
    contexts = (profile.contexts[index] for index in profile.samples.contexts)
    found = Counter(
        (s, c.end) for s, c in zip(profile.samples.stacks, contexts, strict=True) if not c.idle
    )
    for (stack, end), count in found.items():
        yield [profile.locations[i].name for i in reversed(profile.stack(stack))], end, count


def follows(names, path):
    rest = iter(names)
    return all(name in rest for name in path)


def check_stacks(profile):
    stacks = [stack for stack in stacks_of(profile) if stack[1] != End.LEAF_ONLY]
    complete = sum(count for _, end, count in stacks if end == End.ROOT)
    assert complete >= 0.995 * sum(count for *_, count in stacks)
    for function, path in PATHS.items():
        whole = [n for n, end, _ in stacks if function in n and end == End.ROOT and CUT not in n]
        own = [names for names in whole if names[0] == path[0]]
        # A softirq may be put off, and then runs on top of something else.
        if function != "__udp4_lib_rcv":
            assert [n for n in own if not follows(n, [*path, function])] == []
        assert any(follows(names, [*path, function]) for names in own)


def check_against_the_guest(guest, profile):
    """Its own lists of symbols and processes."""
    kernel = [p for p in profile.locations if p.module and p.module.label == KERNEL_LABEL]
    starts = {(p.function.start + p.module.bias, p.function.symbol) for p in kernel}
    wanted = {f"{start:x}": symbol for start, symbol in sorted(starts)[:: len(starts) // 20]}
    listed = guest.run(f"grep -F -e {' -e '.join(wanted)} /proc/kallsyms").splitlines()
    assert set(wanted.items()) <= {tuple(line.split()[::2]) for line in listed}
    pids = {(worker, int(guest.run(f"pidof {worker}"))) for worker in ("reader", "hasher")}
    assert pids <= {location.process for location in profile.locations}


def dump_core(lab, core):
    lab.run("xl", "dump-core", "linux", "/work/core", timeout=500)
    core.write_bytes(lab.read("/work/core"))
    shown = CliRunner().invoke(cli, ["dump", "--core", str(core)]).stdout
    core.unlink()
    return shown


@pytest.mark.parametrize(("kind", "vcpus"), [("grub", 2), ("pv", 1)])
def test_a_guest_is_profiled_from_before_its_boot_with_no_files(lab, kind, vcpus, tmp_path):
    guest = create_linux(lab, kind, vcpus, paused=True, on_crash="preserve")
    agent = runs.start(lab, guest.domain)
    guest.domain.unpause()
    guest.run()
    guest.start("computer", "reader")
    runs.wait_for(lab, agent, runs.has_functions(["_start", "compute", "read_random"]), step=5)
    guest.run(LOAD_MODULES)
    lab.run("xl", "mem-set", "linux", "160m")
    guest.start(*WORKERS[2:])
    runs.wait_for(lab, agent, runs.has_functions([*PATHS, "[BPF or generated code]"]), step=5)
    runs.wait_for(
        lab, agent, lambda report: report["sampling"]["complete_stacks"] > SAMPLES, step=5
    )
    runs.stop(agent)
    guest.run("killall -STOP " + " ".join(WORKERS))
    profile = load_profile([io.BytesIO(lab.read(runs.RECORDING))])
    check_stacks(profile)
    check_against_the_guest(guest, profile)
    [kernel] = [module for module in profile.modules if module.label == KERNEL_LABEL]
    assert guest.run("grep -w _stext /proc/kallsyms")[:16] == f"{LINKED_AT + kernel.bias:x}"

    guest.run("(sleep 1; echo c > /proc/sysrq-trigger) &")
    wait_until(lambda: "c" in guest.domain.status().state, seconds=300)
    dumps = [lab.run("unikprof-agent", "dump", "-D", "linux").stdout]
    # For this PVH guest, `xl dump-core` takes minutes under emulation.
    dumps += [dump_core(lab, tmp_path / "core")] if kind == "pv" else []
    for shown in dumps:
        assert "a kernel panic" in shown and "write_sysrq_trigger" in shown


@pytest.mark.xen("4.20")
def test_top_and_the_service_in_its_sandbox(lab):
    with Service(lab, 'domains = ["linux"]\nbudget = "off"\nwindow = "5s"') as service:
        service.systemctl("start")
        guest = create_linux(lab, "pvh")
        guest.run()
        guest.run(LOAD_MODULES)
        guest.start("hasher")

        def has_whole_stack():
            with suppress(AgentError, LabError):  # A window may be new, or be growing.
                stacks = stacks_of(stored(lab, "linux"))
                return any(follows(names, PATHS["wp512_process_buffer"]) for names, *_ in stacks)

        wait_until(has_whole_stack, seconds=400, step=3)
        service.systemctl("stop")
        assert (service.show("Result"), service.show("NRestarts")) == ("success", "0")
    assert "wp512_process_buffer" in lab.run("unikprof-agent", "top", "-D", "linux", "-d", 3).stdout
