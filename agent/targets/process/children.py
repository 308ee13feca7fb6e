"""Notices when a process's children do much of its work, since they are not sampled."""

import contextlib

import psutil

# A note is due once they use this share of the process's own CPU time.
_NOTABLE_SHARE = 0.2
_NOTABLE_SECONDS = 0.05


class ChildCpuTime:
    """Counts from its creation on."""

    def __init__(self, process: psutil.Process) -> None:
        self._process = process
        self._first = self._latest = process.cpu_times()
        self._first_unreaped = self._unreaped_time()

    def update(self) -> None:
        """Must be called while the process lives, since its times end with it."""
        with contextlib.suppress(psutil.Error):
            self._latest = self._process.cpu_times()

    def notes(self) -> list[str]:
        first, latest = self._first, self._latest
        own = latest.user + latest.system - first.user - first.system
        children = latest.children_user + latest.children_system + self._unreaped_time()
        children -= first.children_user + first.children_system + self._first_unreaped
        if children <= max(_NOTABLE_SHARE * own, _NOTABLE_SECONDS):
            return []
        return [
            f"Its child processes used {children:.1f} s of CPU time, which is not in this "
            "profile. Launch the program that does the work, or give its --pid."
        ]

    def _unreaped_time(self) -> float:
        """Linux adds a child's time to its parent's only once the child is reaped."""
        try:
            children = self._process.children(recursive=True)
            return sum(sum(child.cpu_times()[:4]) for child in children)
        except psutil.Error:
            return 0.0
