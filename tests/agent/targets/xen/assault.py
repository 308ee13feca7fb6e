"""Hits the agent with signals at random moments, and watches the guest. Runs in the lab's dom0.

    python3 -m tests.agent.targets.xen.assault DOMAIN one|both|unguarded ROUNDS

It prints its counts as JSON. Each agent is a fork of this process, which saves the imports.
"""

import contextlib
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

import agent.cli.attach
import agent.cli.recording_run
from agent.cli.main import main
from agent.targets.xen.host import open_host
from agent.targets.xen.recovery import recover
from agent.targets.xen.target import DomainTarget
from hypercall.domains import find_domain, get_domain
from hypercall.layouts import Domctl
from hypercall.xen import HypercallError

# At this rate the guest is held for nearly half of the time, so many hits land in a pause.
FREQUENCY = "10000"
ALLOWED_SECONDS = 1.0
# Long enough for the agent to do anything wrong that it is going to.
SETTLING_SECONDS = 0.25

KILL, STOP = signal.SIGKILL, signal.SIGSTOP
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


class Guest:
    def __init__(self, name):
        self.host = open_host()
        self.xen = self.host.xen
        self.id = find_domain(self.xen, name).id

    def now(self):
        return get_domain(self.xen, self.id)

    def runs_within(self, seconds):
        deadline, before = time.monotonic() + seconds, self.now().cpu_time
        while time.monotonic() < deadline:
            time.sleep(0.01)
            # More than the instant that it may have run for before the hit took effect.
            if self.now().cpu_time > before + 5_000_000:
                return True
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
    def __init__(self, name, guarded):
        self.pid = os.fork()
        if self.pid == 0:
            self._become(name, guarded)

    @staticmethod
    def _become(name, guarded):
        try:
            os.setpgid(0, 0)
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
            log = os.open("agent.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            for descriptor in 1, 2:
                os.dup2(log, descriptor)
            if not guarded:
                agent.targets.xen.subject.DomainTarget = Unguarded
            sys.argv[1:] = ["--domain", name, "--freq", FREQUENCY, "-o", f"{os.getpid()}.unikprof"]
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
            time.sleep(0.01)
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
                time.sleep(0.01)
        Path(f"{self.pid}.unikprof").unlink(missing_ok=True)


class Unguarded(DomainTarget):
    def rescue(self):
        pass


def hit_one(guest, name, rounds, guarded):
    """Every third round, an operator pauses the guest at the moment of the hit."""
    counts, running, dead = Counter(frozen=0, operator_undone=0), None, None
    hits = random.choices(list(HITS), list(HITS.values()), k=rounds)
    for index, (victim, number) in enumerate(hits if guarded else [("sampler", KILL)] * rounds):
        running = running or Agent(name, guarded)
        sampler = running.sampler(other_than=dead)
        time.sleep(random.uniform(0, 0.02))
        running.hit(victim, sampler, number)
        if guarded and index % 3 == 0:
            guest.pause()
            time.sleep(SETTLING_SECONDS)
            if number in (STOP, signal.SIGTSTP):
                running.hit(victim, sampler, signal.SIGCONT)
                time.sleep(SETTLING_SECONDS)
            counts["operator_undone"] += guest.runs_within(0.05) or not guest.unpause()
        if not guest.runs_within(ALLOWED_SECONDS):
            counts["frozen"] += 1
            print("frozen by", victim, number.name, file=sys.stderr)
            guest.unpause()
        counts[f"{number.name} to {victim}"] += 1
        running.hit(victim, sampler, signal.SIGCONT)
        dead = sampler if number == KILL else None
        if counts["frozen"] and not guarded:
            break
        if victim != "sampler" and number not in (STOP, signal.SIGTSTP):
            running.end(sampler)
            running = None
    if running:
        running.end(running.sampler(other_than=dead))
    return counts


def kill_both(guest, name, rounds):
    """Every other round, an operator pauses the guest before `recover` runs."""
    counts = Counter(frozen=0, operator_undone=0, released=0, unsure=0)
    for index in range(5 * rounds):
        # Few kills land in a pause, and without one the rounds would prove nothing.
        if index >= rounds and counts["released"]:
            break
        running = Agent(name, guarded=True)
        sampler = running.sampler()
        time.sleep(random.uniform(0, 0.02))
        running.hit("both", sampler, KILL)
        running.end(sampler)
        left_paused, operator = guest.now().paused, index % 2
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


if __name__ == "__main__":
    domain, mode, number_of_rounds = sys.argv[1], sys.argv[2], int(sys.argv[3])
    random.seed(number_of_rounds)
    # Above the sampler, or it could not strike while that holds the guest.
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(2))
    if mode == "both":
        print(json.dumps(kill_both(Guest(domain), domain, number_of_rounds)))
    else:
        print(json.dumps(hit_one(Guest(domain), domain, number_of_rounds, mode == "one")))
