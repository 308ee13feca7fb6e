"""Sends signals to the agent, and watches the guest. Runs in the lab's dom0.

    python3 -m tests.agent.targets.xen.kills DOMAIN MODE

It prints its counts as JSON. Each agent is a fork of this process, which saves the imports.

dom0 has one vCPU, and this process has a higher priority than the sampler. So while it stays awake
nothing of the agent runs, and a signal that follows a look at the paused guest lands in the pause.
"""

import contextlib
import json
import mmap
import os
import random
import signal
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil

import agent.targets.xen.subject
from agent.cli.main import main
from agent.supervise import claims
from agent.targets.xen.host import open_host
from agent.targets.xen.recovery import recover
from agent.targets.xen.target import DomainTarget
from hypercall.domains import find_domain
from hypercall.layouts import DOMAIN_INFO, DomainFlag, Domctl
from hypercall.pause_journal import Ownership, pause_ownership
from hypercall.xen import HypercallError

# At the higher rate the guest is held for nearly half of the time, but dom0 is slow to do all else.
AIMED_FREQUENCY, RANDOM_FREQUENCY = 999, 10_000
RANDOM_ROUNDS = 200
PROMISED_SECONDS = 1.0
# A guest that stands still for this long is frozen, however slow the host is.
PATIENT_SECONDS = 30.0
POLL_SECONDS = 0.02
# Long enough for the agent to do anything wrong that it is going to.
SETTLING_SECONDS = 0.25

KILL, STOP = signal.SIGKILL, signal.SIGSTOP
# Who gets which signal, and how likely that is in a random round.
HITS = {
    ("sampler", KILL): 50,
    ("parent", KILL): 12,
    ("group", KILL): 3,
    ("sampler", STOP): 6,
    ("parent", STOP): 4,
    ("both", STOP): 6,
    ("group", signal.SIGTSTP): 4,
    **{
        (victim, number): 2
        for victim in ("sampler", "both")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    },
}

HITS_BESIDE_AN_OPERATOR = [("sampler", KILL), ("sampler", STOP), ("both", STOP), ("parent", KILL)]


class Guest:
    def __init__(self, name):
        self.host = open_host()
        self.xen = self.host.xen
        self.name = name
        self.id = find_domain(self.xen, name).id

    def info(self):
        """A bare hypercall, since asking xenstore for the name would give up the CPU."""
        return DOMAIN_INFO.parse(self.xen.domctl(Domctl.GETDOMAININFO, self.id))

    def is_paused(self):
        return bool(self.info().flags & DomainFlag.PAUSED)

    def wait_for_a_pause(self):
        while not self.is_paused():
            time.sleep(random.uniform(0.002, 0.01))

    def runs_within(self, seconds):
        before = self.info().cpu_time
        while seconds > 0:
            start = time.monotonic()
            time.sleep(POLL_SECONDS)
            # More than the instant that it may have run for before the hit took effect.
            if self.info().cpu_time > before + 5_000_000:
                return True
            # Nothing in dom0 can delay us, so a much longer turn means that QEMU stood still.
            seconds -= min(time.monotonic() - start, 2 * POLL_SECONDS)
        return False

    def pause(self):
        self.xen.domctl(Domctl.PAUSEDOMAIN, self.id)

    def unpause(self):
        """False if it was not paused."""
        try:
            self.xen.domctl(Domctl.UNPAUSEDOMAIN, self.id)
        except HypercallError:
            return False
        return True


class Agent:
    def __init__(self, name, *, aimed, guarded=True):
        self.pid = os.fork()
        if self.pid == 0:
            self._become(name, AIMED_FREQUENCY if aimed else RANDOM_FREQUENCY, guarded)

    @staticmethod
    def _become(name, frequency, guarded):
        try:
            os.setpgid(0, 0)
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
            log = os.open("agent.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            for descriptor in 1, 2:
                os.dup2(log, descriptor)
            if not guarded:
                agent.targets.xen.subject.DomainTarget = Unguarded
            sys.argv[1:] = ["-D", name, "-F", str(frequency), "-o", f"{os.getpid()}.unikprof"]
            main()
        finally:
            os._exit(0)

    def sampler(self, other_than=None):
        """Waits for a sampler that is taking samples."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            for children in Path(f"/proc/{self.pid}/task").glob("*/children"):
                with contextlib.suppress(psutil.Error, OSError):
                    for pid in set(map(int, children.read_text().split())) - {other_than}:
                        if psutil.Process(pid).num_ctx_switches().voluntary > 20:
                            return pid
            # Each look takes dom0's one vCPU from the agent for milliseconds.
            time.sleep(0.05)
        raise TimeoutError(Path("agent.log").read_text())

    def hit(self, victim, sampler, number):
        victims = {"sampler": [sampler], "parent": [self.pid], "group": [-self.pid]}
        for pid in victims.get(victim, [self.pid, sampler]):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def end(self, sampler):
        """Lets it finish if it is finishing, and leaves no process behind."""
        os.kill(self.pid, signal.SIGTERM)
        os.waitpid(self.pid, 0)
        with contextlib.suppress(psutil.Error):
            while psutil.Process(sampler).status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
        Path(f"{self.pid}.unikprof").unlink(missing_ok=True)


class Unguarded(DomainTarget):
    def rescue(self):
        pass


def hit_in_turn(guest, rounds, *, aimed, seconds, guarded=True):
    """A round names a hit, and whether an operator pauses the guest at the moment of it."""
    counts, running, dead = Counter(frozen=0, operator_undone=0, in_a_pause=0), None, None
    for (victim, number), operator in rounds:
        running = running or Agent(guest.name, aimed=aimed, guarded=guarded)
        sampler = running.sampler(other_than=dead)
        if aimed:
            guest.wait_for_a_pause()
        else:
            time.sleep(random.uniform(0, 0.02))
        running.hit(victim, sampler, number)
        counts["in_a_pause"] += guest.is_paused()
        if operator:
            guest.pause()
            time.sleep(SETTLING_SECONDS)
            if number in (STOP, signal.SIGTSTP):
                running.hit(victim, sampler, signal.SIGCONT)
                time.sleep(SETTLING_SECONDS)
            counts["operator_undone"] += guest.runs_within(0.05) or not guest.unpause()
        if not guest.runs_within(seconds):
            counts["frozen"] += 1
            print("frozen by", victim, number.name, file=sys.stderr)
            guest.unpause()
        counts["hits"] += 1
        running.hit(victim, sampler, signal.SIGCONT)
        dead = sampler if number == KILL else None
        if victim != "sampler" and number not in (STOP, signal.SIGTSTP):
            running.end(sampler)
            running = None
    if running:
        running.end(running.sampler(other_than=dead))
    return counts


def hit_aimed(guest):
    rounds = [(hit, False) for hit in HITS] + [(hit, True) for hit in HITS_BESIDE_AN_OPERATOR]
    return hit_in_turn(guest, rounds, aimed=True, seconds=PATIENT_SECONDS)


def hit_at_random(guest):
    hits = random.choices(list(HITS), list(HITS.values()), k=RANDOM_ROUNDS)
    rounds = [(hit, index % 3 == 0) for index, hit in enumerate(hits)]
    return hit_in_turn(guest, rounds, aimed=False, seconds=PROMISED_SECONDS)


def hit_unguarded(guest):
    rounds = [(("sampler", KILL), False)]
    return hit_in_turn(guest, rounds, aimed=True, seconds=PROMISED_SECONDS, guarded=False)


def kill_both(guest, rounds, *, aimed):
    """Every other round, an operator pauses the guest before `recover` runs."""
    counts = Counter(frozen=0, operator_undone=0, released=0, unsure=0)
    # A kill inside the unpause leaves `recover` unsure, and such rounds alone would prove little.
    for index in range(rounds + 100):
        if index >= rounds and counts["released"]:
            break
        running = Agent(guest.name, aimed=aimed)
        sampler = running.sampler()
        if aimed or index >= rounds:
            guest.wait_for_a_pause()
        else:
            time.sleep(random.uniform(0, 0.02))
        running.hit("both", sampler, KILL)
        running.end(sampler)
        left_paused, operator = guest.is_paused(), index % 2
        if operator:
            guest.pause()
        outcomes = recover(guest.host)
        unsure = any(f"xl unpause {guest.id}" in outcome.message for outcome in outcomes)
        counts["unsure" if unsure else "released"] += len(outcomes)
        if operator:
            counts["operator_undone"] += not guest.unpause()
        if unsure and left_paused:
            guest.unpause()
        counts["frozen"] += guest.unpause()
        recover(guest.host)
    counts["claims_left"] = guest.host.runner.claims.count()
    return counts


def freeze(guest):
    """Leaves the guest in the pause of an agent that is dead."""
    running = Agent(guest.name, aimed=True)
    sampler = running.sampler()
    guest.wait_for_a_pause()
    running.hit("both", sampler, KILL)
    running.end(sampler)
    return {"frozen": guest.is_paused()}


def stop_holder(guest):
    """Stops an agent that someone else started, and its samplers, while it holds the guest."""
    owners = {
        path: json.loads(path.read_bytes()[mmap.PAGESIZE :])
        for path in claims.DIRECTORY.glob("*.claim")
    }
    (claim,) = (path for path, details in owners.items() if details["domain"] == guest.id)
    parent = psutil.Process(owners[claim]["pid"])
    processes = [parent, *parent.children()]
    while True:
        guest.wait_for_a_pause()
        for process in processes:
            process.suspend()
        # `kill_both` covers a hit inside the unpause, after which `recover` has to ask a person.
        domain = find_domain(guest.xen, guest.name)
        if pause_ownership(claim.read_bytes(), domain) is Ownership.OURS:
            return {"stopped": len(processes)}
        for process in processes:
            process.resume()
        time.sleep(SETTLING_SECONDS)


MODES = {
    "aimed": hit_aimed,
    "random": hit_at_random,
    "unguarded": hit_unguarded,
    "both-aimed": partial(kill_both, rounds=2, aimed=True),
    "both-random": partial(kill_both, rounds=24, aimed=False),
    "freeze": freeze,
    "stop-holder": stop_holder,
}

if __name__ == "__main__":
    domain, mode = sys.argv[1:]
    random.seed(0)
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(2))
    print(json.dumps(MODES[mode](Guest(domain))))
