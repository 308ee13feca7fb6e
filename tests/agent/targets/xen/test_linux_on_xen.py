"""Debian's kernels as guests of real Xen. Each Xen gets the kernel of its own dom0."""

import io
from collections import Counter

import pytest

from agent.profile.load import load_profile
from agent.recording.code import KERNEL_LABEL
from symbolize.unwind.end import End
from tests.agent.targets.xen import runs
from tests.agent.targets.xen.linux_guests import create_linux
from tests.guests.linux import LOAD_MODULES, WORKERS
from tests.waiting import wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(1500)]

SAMPLES = 4000
CUT = "[truncated: user stack]"
# Each of these functions can only be reached through these, in this order.
PATHS = {
    "compress": ["computer", "_start", "main", "compute", "qsort_r", "compare"],
    "get_random_bytes_user": ["reader", "main", "read_random", "read", "do_syscall_64", "vfs_read"],
    "wp512_process_buffer": ["hasher", "main", "hash", "write", "do_syscall_64", "hash_sendmsg"],
    "udp_rcv": ["sender", "main", "send_packets", "udp_sendmsg", "net_rx_action"],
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
    stacks = list(stacks_of(profile))
    complete = sum(count for _, end, count in stacks if end == End.ROOT)
    assert complete >= 0.995 * sum(count for *_, count in stacks)
    for function, path in PATHS.items():
        whole = [n for n, end, _ in stacks if function in n and end == End.ROOT and CUT not in n]
        # A softirq may also run for another task, and any task may be switched in.
        own = [n for n in whole if n[0] == path[0] and not any("switch" in name for name in n)]
        if function != "udp_rcv":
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


@pytest.mark.parametrize(("kind", "vcpus"), [("grub", 2), ("pv", 1)])
def test_a_busy_guest_is_profiled_with_no_files(lab, kind, vcpus):
    guest = create_linux(lab, kind, vcpus, on_crash="preserve")
    guest.run()
    wait_until(lambda: "do_idle" in lab.run("unikprof-agent", "dump", "-D", "linux").stdout)
    agent = runs.start(lab, guest.domain, "--freq", 499)
    guest.run(LOAD_MODULES)
    guest.start(*WORKERS)
    runs.wait_for(lab, agent, runs.has_functions([*PATHS, "[BPF or generated code]"]), step=5)
    runs.wait_for(lab, agent, runs.has_samples(SAMPLES), step=5)
    runs.stop(agent)
    profile = load_profile([io.BytesIO(lab.read(runs.RECORDING))])
    check_stacks(profile)
    check_against_the_guest(guest, profile)
    [kernel] = [module for module in profile.modules if module.label == KERNEL_LABEL]
    # Once in some 500 boots, KASLR chooses the usual place.
    assert kernel.bias == 0 or kind == "grub"

    guest.run("(sleep 1; echo c > /proc/sysrq-trigger) &")
    wait_until(lambda: "c" in guest.domain.status().state, seconds=300)
    lab.run("xl", "dump-core", "linux", "/share/linux.core", timeout=500)
    for target in (("-D", "linux"), ("--core", "/share/linux.core")):
        shown = lab.run("unikprof-agent", "dump", *target).stdout
        assert "a kernel panic" in shown and "write_sysrq_trigger" in shown
    (lab.share / "linux.core").unlink()


def test_a_guest_is_followed_from_before_its_boot_and_while_it_gives_memory_back(lab):
    guest = create_linux(lab, "pvh", paused=True)
    agent = runs.start(lab, guest.domain, "--sysroot", guest.sysroot)
    guest.domain.unpause()
    guest.run()
    guest.start("computer", "faulter")
    lab.run("xl", "mem-set", "linux", "200m")
    runs.wait_for(lab, agent, runs.has_functions(["compare", "handle_mm_fault"]), step=5)
    wait_until(lambda: int(lab.run("xl", "list", "linux").stdout.split()[-4]) <= 200, seconds=300)
    runs.stop(agent)
    assert any("started Linux" in note for note in runs.report(lab)["notes"])
    assert guest.run("echo alive").split() == ["alive"]
