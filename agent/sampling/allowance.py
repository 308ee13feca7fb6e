"""Keeps samplers, which have real-time priority, from taking all of dom0's CPU time.

dom0 serves the guests' I/O, so a rate that cannot be kept must cost ticks instead.
"""

from agent.supervise.worker import SLICE, shared_integer

_LARGEST_SHARE = 2 / 3
# Well short of the silence after which the guardian takes a sampler for stalled.
_LONGEST_TURN = 3 * SLICE


class CpuAllowance:
    """Each sampler gets a share of one CPU, and all of them together that share of `cpus`."""

    def __init__(self, cpus: int) -> None:
        self._cpus = cpus
        # Two samplers that write at once lose one charge, which is better than a lock that a
        # killed sampler could take with it.
        self._paid_at = shared_integer()

    def charge(self, started: int, cpu_time: int) -> int:
        """Take in the CPU time used since `started`, and return when to go on."""
        cost = round(min(cpu_time, SLICE) / _LARGEST_SHARE)
        paid_at = max(self._paid_at[0], started) + cost // self._cpus
        self._paid_at[0] = paid_at = min(paid_at, started + _LONGEST_TURN)
        return max(started + cost, paid_at)
