"""The counters on real Xen. Its CPU has no PMU, so overflows are injected NMIs."""

import json
import re
import signal
import time
from collections import Counter

import pytest

from agent.profile.load import load_profile
from hypercall.xen import Xen
from hypercall.xentrace import TraceOp, trace_op
from sim.host import SimulatedHost
from tests.agent.rows import rows_of
from tests.agent.targets.xen import runs
from tests.agent.targets.xen.counters.in_dom0 import hypercall_answers
from tests.lab.lifecycle import boot
from tests.lab.machine import Cpus
from tests.lab.product import build_wheel
from tests.waiting import wait_until

CLEAN = {"tracing": False, "xenoprof": False, "zombies": 0, "claims": 0}
STAT = ("unikprof-agent", "stat", "--json")


def in_dom0(lab, *functions):
    command = ("python3", "-m", "tests.agent.targets.xen.counters.in_dom0", *functions)
    return json.loads(lab.run(*command, cwd="/opt/lab").stdout)


def state(lab):
    return in_dom0(lab, "state")["state"]


def start_stat(lab, *arguments):
    process = lab.start(*STAT, "--interval", "200ms", *arguments)
    process.wait_for_output("vcpus")
    return process


def totals(output):
    """Each domain's figures, over all intervals."""
    sums = {}
    for line in output.splitlines():
        for vcpu in json.loads(line)["vcpus"]:
            figures = {name: figure["value"] for name, figure in vcpu["figures"].items()}
            sums.setdefault(vcpu["domain"], Counter()).update(figures)
    return sums


def stop(process):
    process.send_signal(signal.SIGINT)
    return process.finish()


def child_of(lab, process):
    return int(lab.shell(f"cat /proc/{process.pid}/task/*/children").stdout)


def nmis_taken(lab, guest):
    """Xen's count for the guest's CPU. The pause makes that CPU take an NMI that is pending."""
    script = f"xl pause {guest.id}; xl debug-keys n; xl unpause {guest.id}; xl dmesg -c"
    return int(re.findall(r"\(XEN\) +1\s+(\d+)\n", lab.shell(script).stdout)[-1])


@pytest.mark.long
def test_run_time_agrees_with_xen_on_a_shared_cpu_and_across_moves(lab):
    names = ("first", "second", "mover")
    *_, mover = [lab.create_guest("c-split", name=name) for name in names]
    stat = start_stat(lab)
    for cpu in "2121":
        mover.pin(cpu)
        time.sleep(1.5)
    figures = totals(stop(stat).stdout)
    for name in names:
        assert figures[name]["running"] == pytest.approx(figures[name]["cpu-time"], rel=0.02)
        assert figures[name]["waiting"] > 1e9
        assert figures[name]["context-switches"] > 20
    assert [figures[name]["migrations"] for name in names] == [0, 0, 4]


@pytest.mark.long
@pytest.mark.lab
def test_core_scheduling_invents_no_migrations():
    # Xen finds sibling threads only on an Intel CPU here. dom0 stays out of the pool, since under
    # emulation it would take many minutes to boot with a sibling to wait for at every switch.
    cpus = Cpus(
        ("2", "3", "1"), ("0",), ",cores=2,threads=2", ",vendor=GenuineIntel,family=6,model=60"
    )
    wheel = build_wheel()
    with boot("4.17", cpus) as lab:
        lab.install(wheel)
        lab.run("unikprof-agent", "list")  # its imports take far longer once guests are busy
        lab.shell(
            "xl cpupool-cpu-remove Pool-0 2-3 && xl cpupool-create 'name=\"cores\"' 'cpus=[]' && "
            "xenhypfs write /cpupool/1/sched-gran core && xl cpupool-cpu-add cores 2"
        )
        # With more emulated CPUs than real ones, the trace and cpu_time differ a little at each
        # switch. For a guest that sleeps often that adds up, and its figures are rightly withheld.
        for name in ("c-light", "c-smp"):
            lab.create_guest(name, pool="cores", cpus="all")
        document = json.loads(lab.run(*STAT, "--duration", "3").stdout)
    assert (document["notes"], len(document["vcpus"])) == ([], 3)
    for vcpu in document["vcpus"]:
        figures = {name: figure["value"] for name, figure in vcpu["figures"].items()}
        assert (figures["migrations"], figures["unknown"]) == (0, 0)
        assert figures["context-switches"] > 0


def test_xen_answers_as_the_simulator_does_and_perf_counts(lab):
    lab.create_guest("c-idle")
    lab.run(*STAT, "--duration", "100ms")
    real = in_dom0(lab, "hypercall_answers", "software_events", "first_xen_function", "state")
    host = SimulatedHost(version=tuple(map(int, lab.version.split("."))))
    host.xl.create("guest", cpus=frozenset({1}))
    trace_op(Xen(host), TraceOp.SET_SIZE, size=128)
    assert real["hypercall_answers"] == hypercall_answers(Xen(host))
    assert real["first_xen_function"] in ("_start", "_stext", "start")
    perf = real["software_events"]
    assert perf["least"] * 0.99 <= perf["clock"] <= perf["most"] * 1.01
    assert perf["faults"] >= 1000
    assert real["state"].items() >= CLEAN.items()


@pytest.mark.xen("4.17")
@pytest.mark.long
def test_every_nmi_is_one_sample_even_straight_after_a_killed_run(lab):
    guest = lab.create_guest("c-split")
    doomed, mask = lab.create_guest("c-idle"), state(lab)["mask"]
    killed = start_stat(lab, "--event", "cycles")
    child = child_of(lab, killed)
    lab.shell(f"kill -STOP {killed.pid} {child}; kill -KILL {killed.pid} {child}")
    doomed.destroy()
    assert any(domain.id == doomed.id for domain in lab.domains())

    recording = lab.share / "cycles.unikprof"
    arguments = ("-D", "c-split", "--event", "cycles", "-o", "/share/cycles.unikprof")
    agent = lab.start("unikprof-agent", *arguments)
    runs.wait_for(lab, agent, lambda report: report["duration_ns"], "/share/cycles.unikprof")
    before, taken = nmis_taken(lab, guest), 0
    # With so many, the largest share cannot come second. A CPU may merge NMIs, so Xen counts them.
    while taken < 800:
        for _ in range(100):
            lab.inject_nmi()
            time.sleep(0.001)
        taken = nmis_taken(lab, guest) - before
    assert "Stopped xenoprof, which a killed agent had left running" in stop(agent).stderr

    profile = load_profile([recording])
    leaves = [profile.locations[profile.stack(row.stack)[0]] for row in rows_of(profile)]
    assert len(leaves) == taken
    assert Counter(leaf.name for leaf in leaves).most_common(1)[0][0] == "compress"
    assert all(leaf.function or leaf.in_xen for leaf in leaves)
    assert state(lab) == {**CLEAN, "mask": mask}


@pytest.mark.xen("4.17")
def test_the_survivor_of_a_kill_cleans_up_and_a_rival_is_refused(lab):
    lab.create_guest("c-bursts")
    doomed = lab.create_guest("c-idle")
    stat = start_stat(lab, "--event", "cycles,instructions")
    rival = lab.run(*STAT, "--event", "cycles", "--duration", "1", check=False)
    assert "in use by another profiler" in rival.stderr
    lab.shell(f"kill -KILL {child_of(lab, stat)}")
    wait_until(lambda: any(json.loads(line)["gap"] for line in stat.stdout.splitlines()[:-1]))
    doomed.destroy()
    doomed.wait_until_gone()
    orphan = child_of(lab, stat)
    stat.send_signal(signal.SIGKILL)
    wait_until(lambda: lab.shell(f"test -e /proc/{orphan}", check=False).returncode)
    assert state(lab).items() >= {**CLEAN, "claims": 2}.items()
    lab.run("unikprof-agent", "recover")
    assert lab.shell("ls /run/unikprof").stdout == ""


@pytest.mark.xen("4.20")
def test_without_xenoprof_the_message_says_why_and_what_else(lab):
    lab.create_guest("c-split")
    result = lab.run("unikprof-agent", "-D", "c-split", "--event", "cycles", check=False)
    assert result.returncode == 1
    assert "built without xenoprof" in result.stderr
    assert "vpmu=on" in result.stderr
    assert lab.shell("ls").stdout == ""


@pytest.mark.xen("4.20")
def test_a_running_xentrace_is_left_alone(lab):
    lab.create_guest("c-bursts")
    tracer = lab.start(f"/usr/lib/xen-{lab.version}/bin/xentrace", "-e", "0x2f000", "trace.bin")
    wait_until(lambda: lab.shell("test -s trace.bin", check=False).returncode == 0)
    result = lab.run(*STAT, "--duration", "300ms")
    assert "in use by someone else" in result.stderr
    assert totals(result.stdout)["c-bursts"]["running"] > 0
    assert state(lab).items() >= {"tracing": True, "mask": 0x2F000}.items()
    tracer.send_signal(signal.SIGINT)
    tracer.wait()


@pytest.mark.xen("4.20")
def test_a_samplers_pauses_are_not_counted_as_switches(lab):
    lab.create_guest("c-split")
    stat = start_stat(lab)
    lab.run("unikprof-agent", "-D", "c-split", "-F", "99", "-d", "1", "-o", "timer.unikprof")
    figures = totals(stop(stat).stdout)["c-split"]
    assert figures["pauses"] > 20
    assert figures["context-switches"] < figures["pauses"] / 5
