"""A domain in the lab, as `xl` sees it."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tests.lab.errors import LabError

if TYPE_CHECKING:
    from tests.lab.lab import Lab


@dataclass(frozen=True)
class Status:
    """One row of `xl list`."""

    name: str
    id: int
    state: str
    """xl's letters without the dashes: running, blocked, paused, shut down, crashed, dying."""
    cpu_seconds: float

    @classmethod
    def parse(cls, row: str) -> "Status":
        name, number, _memory, _vcpus, state, seconds = row.rsplit(maxsplit=5)
        return cls(name, int(number), state.replace("-", ""), float(seconds))


@dataclass(frozen=True)
class Domain:
    lab: "Lab"
    name: str
    id: int
    elf: str
    """The path of its image in dom0."""

    def status(self) -> Status | None:
        """Return None once the domain is gone."""
        return next((status for status in self.lab.domains() if status.id == self.id), None)

    def is_paused(self) -> bool:
        return "p" in self.status().state

    def pause(self) -> None:
        self.lab.run("xl", "pause", self.id)

    def unpause(self) -> None:
        self.lab.run("xl", "unpause", self.id)

    def destroy(self) -> None:
        self.lab.run("xl", "destroy", self.id)

    def pin(self, cpus: str) -> None:
        self.lab.run("xl", "vcpu-pin", self.id, "all", cpus)

    def wait_until_gone(self, timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        while status := self.status():
            if time.monotonic() > deadline:
                raise LabError(f"after {timeout:g} s, xl still lists {status}")
            time.sleep(0.2)
