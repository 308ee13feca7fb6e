# cython: language_level=3
"""Gives each vCPU counters of its own, although the hardware has them only for each physical CPU.

The ledger follows Xen's switch records. When a vCPU leaves a CPU, what that CPU counted during the
run is saved into the vCPU's account. When one enters, its account is restored: the CPU counts on
from there. No hardware register is written. Every count ends up in exactly one account, which may
be an idle vCPU's or the unknown one.
"""

from bisect import bisect_right
from collections.abc import Container, Iterable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import cython

from agent.targets.xen.counters.rates import Interval
from hypercall.layouts import DOMID_IDLE
from hypercall.xentrace_records import LOST, Record

if TYPE_CHECKING:
    from cython.cimports.agent.targets.xen.counters.ledger import OFFLINE, RUNNABLE, RUNNING, UNSEEN

READING = LOST + 1
"""The kind of a record whose subject is the values of a CPU's event counters."""
UNKNOWN = -1
"""The key of the account for whatever ran while records were missing."""

# A vCPU with this share of a CPU's busy time between two readings all but had it to itself.
_ALONE = 0.95
# An idle CPU halts, so it counts about this many times less than a busy one.
_IDLE_DISCOUNT = 1000
_TSC = itemgetter(0)


class Usage(NamedTuple):
    """One vCPU's figures. The first five, in TSC cycles, add up to the time that has passed."""

    running: int
    waiting: int
    blocked: int
    paused: int
    unknown: int
    switches: int
    """How often it blocked or was preempted."""
    pauses: int
    """How often it was stopped from outside."""
    migrations: int
    mixed: int
    """The part of `running` whose events had to be shared out with other vCPUs."""
    events: tuple[int, ...]
    """Shared out by running time, where a reading covered several vCPUs."""


class Account:
    def __init__(self, key: int, events: int, tsc: int) -> None:
        self.key = key
        self.cycles = [0] * 5
        self.switches = self.pauses = self.migrations = self.mixed = 0
        self.events = [0] * events
        self.state = UNSEEN
        self.since = tsc
        self.cpu = -1

    def enter(self, state: cython.int, tsc: cython.longlong) -> None:
        """Running time is not added here, but when a CPU saves it."""
        if tsc > self.since:
            if self.state != RUNNING:
                self.cycles[self.state] += tsc - self.since
            self.since = tsc
        self.state = state

    def take(self) -> Usage:
        cycles = [self.cycles[state] for state in range(UNSEEN + 1)]
        counts = (self.switches, self.pauses, self.migrations, self.mixed)
        usage = Usage._make((*cycles, *counts, tuple(self.events)))
        self.cycles = [0] * 5
        self.switches = self.pauses = self.migrations = self.mixed = 0
        self.events = [0] * len(self.events)
        return usage


class Cpu:
    def __init__(self, number: int, occupant: Account, tsc: int) -> None:
        self.number = number
        self.occupant = occupant
        self.since = self.blind_until = tsc
        # One vCPU has left and the next is yet to come. Xen charges that time to the next.
        self.switching = False
        self.reading: Sequence[int] | None = None
        # The TSC cycles of each account since that reading.
        self.runs: dict[Account, int] = {}
        self.intervals: list[Interval] = []
        # The vCPU that the occupant took the CPU from, if that one wanted to keep it.
        self.preempted: Account | None = None


class Ledger:
    """Starts at TSC `start`, knowing nothing. Each reading has `events` values of `width` bits."""

    def __init__(self, cpus: int, start: int, events: int = 0, width: int = 48) -> None:
        self.contradictions = 0
        """How often a record had a vCPU run where another did. The reader may clear it."""
        self._events = events
        self._modulus = 1 << width
        self._settled = start
        self._blind_until = start
        self._unknown = Account(UNKNOWN, events, start)
        self._accounts: dict[int, Account] = {}
        self._cpus = [Cpu(number, self._unknown, start) for number in range(cpus)]
        self._pending: list[Record] = []

    def add(self, records: Iterable[Record]) -> None:
        """One CPU's records must come in order. Different CPUs' may come in any."""
        self._pending.extend(records)

    def assume(self, key: int, state: int, cpu: int) -> None:
        """Say what a vCPU is doing now. It counts only if no record has told."""
        account: Account = self._account(key)
        if account.state == UNSEEN and self._settled >= self._blind_until:
            if state != RUNNING:
                account.enter(state, self._settled)
            elif cython.cast(Cpu, self._cpus[cpu]).occupant is self._unknown:
                self._arrive(self._cpus[cpu], account, self._settled)

    def settle(self, until: cython.longlong) -> None:
        """Enter everything up to this TSC. All records that old should have been added."""
        lost: cython.int = LOST
        cpu: Cpu
        account: Account
        self._pending.sort(key=_TSC)
        due = bisect_right(self._pending, until, key=_TSC)
        for stamp, number, code, subject in self._pending[:due]:
            cpu = self._cpus[number]
            kind: cython.int = code
            tsc: cython.longlong = max(cython.cast(cython.longlong, stamp), cpu.since)
            if kind < lost:
                self._change(cpu, self._account(subject), kind >> 2, kind & 3, tsc)
            elif kind == lost:
                self._lose(cpu, tsc, subject)
            else:
                self._read(cpu, tsc, subject)
        del self._pending[:due]
        self._settled = max(self._settled, until)
        for cpu in self._cpus:
            self.save(cpu, self._settled)
        for account in self._accounts.values():
            account.enter(account.state, self._settled)

    def take(self) -> dict[int, Usage]:
        """What has been settled since the call before, by `vcpu_key`."""
        account: Account
        usages = {}
        for account in (*self._accounts.values(), self._unknown):
            usages[account.key] = account.take()
        return usages

    def take_intervals(self) -> dict[int, list[Interval]]:
        """What lay between each CPU's readings since the call before."""
        cpu: Cpu
        intervals = {}
        for cpu in self._cpus:
            if cpu.intervals:
                intervals[cpu.number], cpu.intervals = cpu.intervals, []
        return intervals

    def forget_all_but(self, keys: Container[int]) -> None:
        """Call it after `take`. Xen tells of every vCPU, and a host may see endlessly many."""
        cpu: Cpu
        kept = {key: account for key, account in self._accounts.items() if key in keys}
        for cpu in self._cpus:
            if cpu.occupant is not self._unknown:
                kept[cpu.occupant.key] = cpu.occupant
        self._accounts = kept

    def save(self, cpu: Cpu, tsc: cython.longlong) -> None:
        """Move what the CPU has counted for its occupant into the occupant's account."""
        run: cython.longlong = tsc - cpu.since
        if run > 0 and not cpu.switching:
            cpu.occupant.cycles[RUNNING] += run
            cpu.since = tsc
            if cpu.reading is not None:  # its part of the events is known only at the next one
                cpu.runs[cpu.occupant] = cpu.runs.get(cpu.occupant, 0) + run

    def restore(self, cpu: Cpu, account: Account) -> None:
        """Let the CPU count on from this account's state."""
        cpu.occupant = account

    def _account(self, key: Any) -> Account:
        account = self._accounts.get(key)
        if account is None:
            account = self._accounts[key] = Account(key, self._events, self._settled)
        return account

    def _change(
        self, cpu: Cpu, account: Account, old: cython.int, new: cython.int, tsc: cython.longlong
    ) -> None:
        if old != RUNNING and new != RUNNING:
            # Any CPU may write these, so one can be a little out of step with the vCPU's own CPU.
            if account.state != RUNNING:
                self._rest(account, new, tsc)
            return
        if tsc < cpu.blind_until:  # a sibling wrote this while another lost records about this CPU
            return
        if cpu.occupant is not account:
            self.contradictions += old == RUNNING and cpu.occupant is not self._unknown
            self._arrive(cpu, account, tsc)
        if new != RUNNING:
            self.save(cpu, tsc)
            self.restore(cpu, self._unknown)
            cpu.switching = True
            cpu.preempted = account if new == RUNNABLE else None
            if new == OFFLINE:
                account.pauses += 1
            else:
                account.switches += 1
            if account.cpu == cpu.number:  # or else its arrival elsewhere has overtaken this
                self._rest(account, new, tsc)

    def _arrive(self, cpu: Cpu, account: Account, tsc: cython.longlong) -> None:
        if not cpu.switching:  # nobody was seen to leave, so who ran until now is anyone's guess
            self._disown(cpu)
            self.save(cpu, tsc)
        cpu.switching = False
        if account.cpu != cpu.number:
            account.migrations += account.cpu >= 0
            account.cpu = cpu.number
        account.enter(RUNNING, cpu.since)
        self.restore(cpu, account)

    def _rest(self, account: Account, state: cython.int, tsc: cython.longlong) -> None:
        """While any CPU loses records, a vCPU without a CPU may change its state unseen."""
        account.enter(state if tsc >= self._blind_until else UNSEEN, tsc)

    def _disown(self, cpu: Cpu) -> None:
        if cpu.occupant.cpu == cpu.number:
            cpu.occupant.enter(UNSEEN, cpu.since)
        cpu.occupant = self._unknown
        cpu.preempted = None

    def _lose(self, cpu: Cpu, tsc: cython.longlong, until: cython.longlong) -> None:
        account: Account
        self.save(cpu, tsc)
        self._disown(cpu)
        cpu.switching = False
        cpu.blind_until = max(cpu.blind_until, until)
        self._blind_until = max(self._blind_until, until)
        for account in self._accounts.values():
            if account.state != RUNNING:
                account.enter(UNSEEN, tsc)

    def _read(self, cpu: Cpu, tsc: cython.longlong, reading: Sequence[int]) -> None:
        account: Account
        self.save(cpu, tsc)
        if cpu.occupant.key >> 16 == 0 and cpu.preempted is not None and cpu.preempted.switches:
            # dom0 came for this reading, so the switch is ours and not the guest's.
            cpu.preempted.switches -= 1
            cpu.preempted.pauses += 1
            cpu.preempted = None
        if cpu.reading is not None:
            pairs = zip(reading, cpu.reading, strict=True)
            counts = [(value - before) % self._modulus for value, before in pairs]
            runs = cpu.runs or {cpu.occupant: 1}
            for account in runs:
                if account.key >> 16 == DOMID_IDLE:
                    runs[account] = runs[account] // _IDLE_DISCOUNT + 1
            _share_out(counts, runs)
            weights = {account.key: run for account, run in runs.items()}
            cpu.intervals.append(Interval(weights, counts))
        cpu.reading = reading
        cpu.runs = {}


def _share_out(counts: list[int], runs: dict[Account, int]) -> None:
    """Divide counts by running time, to the last one."""
    account: Account
    total, before = sum(runs.values()), 0
    for account, run in runs.items():
        for event, count in enumerate(counts):
            account.events[event] += count * (before + run) // total - count * before // total
        before += run
        if run < _ALONE * total:
            account.mixed += run
