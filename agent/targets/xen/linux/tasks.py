"""Gives each task a frame. Its function is the task's name, and its offset the process's id."""

from functools import lru_cache
from itertools import count

from agent.recording.code import TASK_LABEL
from agent.recording.modules import Module
from symbolize.elf.strings import string_at
from symbolize.linux.addresses import PID_BITS, TASKS, TASKS_END
from symbolize.lookup import Names
from symbolize.names.function import Function

_KEPT = 4096


class TaskNames(Names):
    """A name that is forgotten gets a new address if it comes again, so no address is reused."""

    def __init__(self) -> None:
        super().__init__(None)
        self.module = Module(TASK_LABEL, TASKS, TASKS_END, 0, self, label=TASK_LABEL)
        self._starts = count(TASKS, 1 << PID_BITS)
        self._tasks: dict[int, Function] = {}
        self._start_of = lru_cache(None)(self._add)

    @property
    def advice(self) -> None:
        return None

    def address(self, name: bytes, process_name: bytes, pid: int) -> int:
        return self._start_of(string_at(name, 0), string_at(process_name, 0)) + pid % (
            1 << PID_BITS
        )

    def function_at(self, address: int) -> Function | None:
        return self._tasks.get(address >> PID_BITS << PID_BITS)

    def trim(self) -> None:
        """Only between batches, once the sinks have asked for the names of the last one."""
        if len(self._tasks) > _KEPT:
            self._tasks.clear()
            self._start_of.cache_clear()

    def _add(self, name: str, process_name: str) -> int:
        start, name = next(self._starts), name or "[unnamed]"
        self._tasks[start] = Function(name, process_name or name, start, 1 << PID_BITS, key=name)
        return start
