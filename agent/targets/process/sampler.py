"""What the two ways of sampling a process have in common."""

from collections.abc import Sequence

from agent.targets.process.collector import Collector


class ProcessSampler:
    """It lives in one thread, which calls all but `keep_up`."""

    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self.tree = collector.tree

    def run(self, until: int) -> None:
        """Gives the collector the samples and the CPU time up to about this time."""
        raise NotImplementedError

    def keep_up(self) -> None:
        """Called ten times a second, also while `run` is held up by a new image."""

    def sleeping_registers(self, pid: int, thread: int) -> Sequence[int] | None:
        """All those of a thread that sleeps in a system call, if they can be had."""
        raise NotImplementedError

    def release(self, insist: bool) -> bool:
        """Lets go of the processes. False if that would disturb one, and must be tried again."""
        raise NotImplementedError
