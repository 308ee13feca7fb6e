"""Gives each vCPU or thread the process id, thread id and CPU that perf knows it by."""

from typing import NamedTuple

from agent.profile.model import Thread

# If a process with a sample's id is running, perf looks for files in its mount namespace, where
# ours may not be. So every id is raised above any that Linux gives out, by a round number.
_BASE = 10_000_000
# Above any domain id, so the thread id of vCPU 2 of domain 7 reads 10200007.
_VCPU_STEP = 100_000
_SPARE_IDS = 1_000_000_000
_UNKNOWN_CPU = 2**32 - 1


class PerfThread(NamedTuple):
    pid: int
    tid: int
    cpu: int


class ThreadIds(dict[Thread, PerfThread]):
    """Where merged recordings share an id, the later ones get spare ids."""

    def __init__(self) -> None:
        self._pids: dict[tuple[str, int, str], int] = {}
        self._taken: set[int] = set()

    def pid(self, name: str, target_id: int, kind: str) -> int:
        if (name, target_id, kind) not in self._pids:
            self._pids[name, target_id, kind] = self._take(target_id)
        return self._pids[name, target_id, kind]

    def __missing__(self, thread: Thread) -> PerfThread:
        is_vcpu = thread.kind == "domain"
        pid = self.pid(thread.name, thread.id, thread.kind)
        wanted = thread.id + thread.number * _VCPU_STEP if is_vcpu else thread.number
        tid = pid if wanted == thread.id else self._take(wanted)
        cpu = min(thread.number, _UNKNOWN_CPU) if is_vcpu else _UNKNOWN_CPU
        ids = self[thread] = PerfThread(pid, tid, cpu)
        return ids

    def _take(self, wanted: int) -> int:
        free = 0 <= wanted < _SPARE_IDS and wanted not in self._taken
        number = wanted if free else _SPARE_IDS + len(self._taken)
        self._taken.add(number)
        return _BASE + number
