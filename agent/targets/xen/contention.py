# cython: language_level=3, cdivision=True
"""Learns from the polls how one vCPU shares its CPU, and so what a pause would cost.

A pause gives a running vCPU's CPU to any rival that waits for it. Pausing a vCPU that already
waits takes nothing from it, but finds it where it was last stopped, which is a fair sample only
if the vCPU had no say in that.
"""

from typing import TYPE_CHECKING

import cython

from agent.base.units import MILLISECOND, SECOND

if TYPE_CHECKING:
    from cython.cimports.hypercall.pause import VcpuState

_MS = cython.declare(cython.longlong, MILLISECOND)
# One poll speaks for at most this long, so that no single one decides anything.
_LONGEST_GAP = cython.declare(cython.longlong, 10 * _MS)

# Waiting builds up pressure, and a tenth of all time drains it. Contention lasts until it is gone.
_CONTENDED_AT = cython.declare(cython.longlong, 40 * _MS)
_MOST_PRESSURE = cython.declare(cython.longlong, 200 * _MS)
_DRAIN_DIVISOR = cython.declare(cython.longlong, 10)
_CPU_GIVEN_AWAY = cython.declare(cython.longlong, 25 * _MS)
_CPU_KEPT = cython.declare(cython.longlong, 10 * _MS)

# Xen's rate limit, and a little more: a rival keeps a CPU that it has got for this long.
_RATE_LIMIT = cython.declare(cython.longlong, 11 * _MS // 10)
_CALM_CHECKS_APART = cython.declare(cython.longlong, 100 * _MS)

# Work in stretches of this length spans so many turns that it does not matter where they end.
_STEADY_AFTER = cython.declare(cython.longlong, 250 * _MS)
# Most short sleeps fall between two polls, so one that is seen stands for many.
_SLEEP_REMEMBERED = cython.declare(cython.longlong, 10 * SECOND)
# A vCPU that is paused while it runs goes on until Xen has interrupted it.
_TIME_TO_STOP = cython.declare(cython.longlong, _MS // 4)
# So many ticks should have found it running, by the CPU time that it used, and none did.
_DISPLACED_AFTER = cython.declare(cython.double, 8)
_SHARE_MEMORY = cython.declare(cython.double, SECOND)

# Under credit1: how long before a wait's usual end to read, and how often to let one run out.
_LEAD = cython.declare(cython.longlong, 7 * _MS // 10)
_WAITS_APART = cython.declare(cython.int, 8)


class Contention:
    """With `boosts`, an unpaused vCPU goes ahead of its rivals, as it does under credit1."""

    def __init__(self, boosts: bool) -> None:
        self._boosts = boosts
        self.contended = self.waiting = self.stuck = self.overdue = self._ever_ran = False
        self.share = 0.5
        self.cpu_time = self._seen_at = self._gained_since_tick = self._steady = 0
        self._pressure = self._last_wait = self._checked_at = 0
        self._usual_wait = self._cut_waits = 0
        self._unseen = 0.0

    def observe(self, now: cython.longlong, vcpu: VcpuState, is_tick: cython.bint) -> None:
        """Take in a poll. Only ticks come at times that do not depend on the vCPU."""
        gained: cython.longlong = max(vcpu.cpu_time - self.cpu_time, 0) if self._seen_at else 0
        waiting: cython.bint = not (vcpu.running or vcpu.blocked)
        self.stuck = waiting and self.waiting and not gained
        self.waiting = waiting
        self.cpu_time = max(self.cpu_time, vcpu.cpu_time)
        self._steady += min(gained, _LONGEST_GAP)
        if vcpu.blocked:
            self._steady = -_SLEEP_REMEMBERED
        self._gained_since_tick += gained
        self._time_wait(now, gained)
        self._check_return(now, vcpu)
        if is_tick:
            self._weigh_tick(now, vcpu)
        self._seen_at, self._was_running = now, vcpu.running

    def is_displaced(self) -> cython.bint:
        """Whether the sampler takes the vCPU's CPU, and so never finds it running."""
        return self._unseen > _DISPLACED_AFTER

    def is_steady(self) -> cython.bint:
        """Whether it has long lost its CPU only when its turn was over."""
        return self._steady > _STEADY_AFTER

    def has_slept(self) -> cython.bint:
        """Whether it was found asleep in its last seconds of work."""
        return self._steady < 0

    def has_moved(self) -> cython.bint:
        """Whether it has run since it was last read."""
        return self.cpu_time > self._read_cpu_time

    def is_free_to_read(self, now: cython.longlong) -> cython.bint:
        """Whether it waits at a new place, and reading it now would take nobody's turn."""
        if not (self.waiting and self.has_moved()):
            return False
        if not self.waits_out_turns():
            return True
        # Looks must not make the rate higher than was asked for.
        return self._ticked_since_read and 0 < self._end_of_wait() <= now

    def waits_out_turns(self) -> cython.bint:
        """A boost ends a wait, so a vCPU is read only when that was about to end anyway."""
        return self._boosts and self.contended and not self.is_displaced()

    def next_look(self) -> cython.longlong:
        """When to poll again without waiting for a tick, or 0."""
        if self._paused_at:
            return self._paused_at + _RATE_LIMIT
        if not self.waits_out_turns():
            return 0
        end: cython.longlong = self._end_of_wait() if self.has_moved() else 0
        latest: cython.longlong = self._seen_at + _LONGEST_GAP
        return min(end, latest) if end > self._seen_at else latest

    def note_read(self, vcpu: VcpuState, by_choice: cython.bint) -> None:
        """It is paused. `by_choice` says that it stands where it may have given up its CPU."""
        self._read_cpu_time = vcpu.cpu_time + (_TIME_TO_STOP if vcpu.running else 0)
        self._wait_was_cut, self._ticked_since_read = True, False
        if by_choice:
            self._steady = min(self._steady, 0)

    def excuse_wait(self) -> None:
        """It was only on its way to a CPU, which takes a moment even if that is idle."""
        self._pressure = max(self._pressure - self._last_wait, 0)
        self._last_wait = 0

    def note_release(self, now: cython.longlong, vcpu: VcpuState) -> None:
        """It was running when it was paused. Now and then, see whether it gets its CPU back."""
        if self._pressure or now - self._checked_at > _CALM_CHECKS_APART:
            self._paused_at = self._checked_at = now
            self._paused_cpu_time = vcpu.cpu_time
        self._was_running = False

    def forget(self) -> None:
        """It is offline or someone else has paused it, which must not pass for waiting."""
        self._paused_at = self._wait_began = self._seen_at = self._ticked_at = 0
        self.waiting = self.overdue = self._was_running = False

    def _weigh_tick(self, now: cython.longlong, vcpu: VcpuState) -> None:
        if self._pressure > _CONTENDED_AT or not self._pressure:
            # One that has never been found running may yet turn out to be displaced.
            self.contended = self._pressure > 0 and self._ever_ran
        self._ever_ran = self._ever_ran or vcpu.running
        if self._ticked_at and now > self._ticked_at:
            gap: cython.longlong = min(now - self._ticked_at, _LONGEST_GAP)
            self._last_wait = gap if self.waiting else 0
            self._press(self._last_wait - gap // _DRAIN_DIVISOR)
            elapsed: cython.double = now - self._ticked_at
            share: cython.double = min(self._gained_since_tick / elapsed, 1.0)
            self.share += (share - self.share) * elapsed / (elapsed + _SHARE_MEMORY)
            self._unseen = 0 if vcpu.running else self._unseen + share * self.waiting
        self._ticked_at, self._gained_since_tick, self._ticked_since_read = now, 0, True

    def _check_return(self, now: cython.longlong, vcpu: VcpuState) -> None:
        """Credit2 forgets a vCPU that is unpaused within the rate limit, for a rival's whole turn.

        Such a vCPU is `overdue`, and a second pause makes Xen consider it again.
        """
        self.overdue = False
        if not self._paused_at:
            return
        elapsed: cython.longlong = now - self._paused_at
        if vcpu.blocked or 2 * (vcpu.cpu_time - self._paused_cpu_time) > elapsed:
            self._press(-_CPU_KEPT)
            self._paused_at = 0
        elif elapsed >= _RATE_LIMIT:
            self._press(_CPU_GIVEN_AWAY)
            self.overdue = self.waiting
            self._paused_at = 0

    def _time_wait(self, now: cython.longlong, gained: cython.longlong) -> None:
        """The CPU time between two polls tells exactly when a wait began or ended."""
        if self._wait_began and not self.stuck:
            if not self._wait_was_cut:
                # A short wait, such as for dom0, must not pass for a rival's turn.
                length: cython.longlong = now - gained - self._wait_began
                self._usual_wait = max(length, self._usual_wait * 7 // 8)
            self._cut_waits = self._cut_waits + 1 if self._wait_was_cut else 0
            self._wait_began = 0
        if self.waiting and self._was_running:
            self._wait_began, self._wait_was_cut = self._seen_at + gained, False

    def _end_of_wait(self) -> cython.longlong:
        """Just before it is expected, or 0 if this wait is to be left alone and timed."""
        if not (self._wait_began and self._usual_wait) or self._cut_waits >= _WAITS_APART:
            return 0
        return self._wait_began + self._usual_wait - _LEAD

    def _press(self, amount: cython.longlong) -> None:
        self._pressure = min(max(self._pressure + amount, 0), _MOST_PRESSURE)
