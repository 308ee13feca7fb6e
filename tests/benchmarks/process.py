"""Samples Linux processes at 999 Hz, beside `perf record --call-graph dwarf` and a C ptrace loop.

Usage: python -m tests.benchmarks.process [PART]...
The parts are slowdown, same-cpu, other-cpu, deep, calls and stacks.
"""

import os
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from tests.agent.targets.process import builds
from tests.agent.targets.process.runs import RECORDING, Stacks, agent_argv, prefix_for, run
from tests.guests import GUESTS
from tests.guests.catalogue import C_SPLIT

HERE = Path(__file__).parent
FREQUENCY = 999
ROUNDS = 7
PERF = ("perf", "record", "-q", "-N", "-F", FREQUENCY, "--call-graph", "dwarf", "-o", "perf.data")
_ROOTS = ("_start", "clone3", "__clone3", "__GI___clone3")


def slowdown(folder, tool_cpu=None, target_cpu=None, depth=25):
    """The time that a busy process loses, above what it loses alone. Interleaved, medians."""
    stopwatch = builds.compile_c(HERE / "stopwatch.c", "stopwatch")
    tools = {
        "alone": (),
        "C floor": (builds.compile_c(HERE / "ptrace_floor.c", "ptrace_floor"), FREQUENCY),
        "unikprof": agent_argv("--", frequency=FREQUENCY),
        "traced": (*prefix_for("traced"), *agent_argv("--", frequency=FREQUENCY)),
        "perf": (*PERF, "--"),
    }
    target = [*_on(target_cpu), stopwatch, 0.3, 0.5, depth]
    losses = {name: [] for name in tools}
    for _ in range(ROUNDS):
        for name, tool in tools.items():
            losses[name].append(float(_must(folder, [*_on(tool_cpu), *tool, *target])))
    alone = statistics.median(losses.pop("alone"))
    slowed = {name: statistics.median(shares) - alone for name, shares in losses.items()}
    print(f"Slowdown, above the {alone:.2%} that the process loses alone")
    for name, share in slowed.items():
        spread = f"{min(losses[name]) - alone:.2%} to {max(losses[name]) - alone:.2%}"
        print(f"  {name:9} {share:6.2%}  ({spread})")
    for ours, rival in (("unikprof", "perf"), ("traced", "C floor")):
        print(f"  {ours} / {rival}: {slowed[ours] / slowed[rival]:.2f}")


def calls(folder):
    """What a system call costs, in a program that does nothing else. Interleaved, medians."""
    count = 50_000
    command = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", f"count={count}"]
    sampled = agent_argv("--", *command, frequency=FREQUENCY)
    runs = {"alone": command, "unikprof": sampled, "traced": [*prefix_for("traced"), *sampled]}
    seconds = {name: [] for name in runs}
    for _ in range(3):
        for name, argv in runs.items():
            said = run(folder, ["env", "LC_ALL=C", *argv], check=True).stderr
            seconds[name].append(float(re.search(r"copied, (\S+) s", said)[1]))
    for name, each in seconds.items():
        print(f"  {name:9} {statistics.median(each) / (2 * count) * 1e6:6.2f} µs a call")


def stacks(folder):
    """Complete stacks, the worst error in a known split, and the size of the recording."""
    programs = {
        # About 10,000 samples of each split, since with fewer the error is mostly chance.
        "C": ([builds.workloads(), "split", 10], C_SPLIT),
        **{
            name: ([*builds.ocaml_argv(name), rounds], GUESTS[name].split)
            for version in (4, 5)
            for name, rounds in (
                (f"ocaml{version}-split", 24_000),
                (f"ocaml{version}-torture", 10**5),
            )
        },
        **_strangers(folder),
    }
    print(f"{'':15} samples  complete    perf's  split error     bytes  perf's / ours")
    for name, (command, split) in programs.items():
        _must(folder, agent_argv("--", *command, frequency=FREQUENCY))
        ours, size = Stacks(folder / RECORDING), (folder / RECORDING).stat().st_size
        _must(folder, [*PERF, "--", *command])
        errors = [100 * abs(ours.share(function) - share) for function, share in split.items()]
        error = f"{max(errors):.1f} points" if errors else ""
        print(
            f"{name:15} {ours.count:7} {ours.complete_share:9.2%} {_perf_complete(folder):9.2%} "
            f"{error:>12} {size:9,} {(folder / 'perf.data').stat().st_size / size:14,.0f}"
        )


def _strangers(folder):
    """Real programs that were not written for these tests."""
    source = folder / "large.ml"
    source.write_text("".join(f"let f{n} x = List.map (( + ) {n}) x\n" for n in range(6000)))
    script = "let m = new Map(); for (let i = 0; i < 3e7; i++) m.set(i % 999, String(i))"
    return {
        "ocamlopt.opt": (["ocamlopt.opt", "-c", source], {}),
        "xz": (["sh", "-c", 'exec xz -c "$0" >/dev/null', shutil.which("ocamlopt.opt")], {}),
        "node": (["node", "--perf-basic-prof", "-e", script], {}),
    }


def _perf_complete(folder):
    """The share of perf's stacks that reach the function where a thread begins."""
    script = _must(folder, ["perf", "script", "--no-inline", "-F", "ip,sym", "--max-stack", 4096])
    found = [stack.split() for stack in script.split("\n\n") if stack.strip()]
    return sum(any(root in words[-4:] for root in _ROOTS) for words in found) / len(found)


def _on(cpu):
    return () if cpu is None else ("taskset", "-c", cpu)


def _must(folder, argv):
    return run(folder, argv, check=True).stdout


def main():
    first, *_, last = sorted(os.sched_getaffinity(0)) * 2
    parts = {
        "slowdown": slowdown,
        "same-cpu": lambda folder: slowdown(folder, first, first),
        "other-cpu": lambda folder: slowdown(folder, first, last),
        # This stack outgrows the kernel's copy, as those of OCaml 5 do.
        "deep": lambda folder: slowdown(folder, depth=250),
        "calls": calls,
        "stacks": stacks,
    }
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or parts:
            print(f"-- {part}")
            parts[part](Path(folder))


if __name__ == "__main__":
    main()
