"""What a running guest asks of the hypervisor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sleep:
    nanoseconds: int | None
    """None if no timer is set."""


@dataclass(frozen=True)
class SlowHypercall:
    """A hypercall that changes nothing here, but keeps the vCPU in Xen for a while."""

    nanoseconds: int


@dataclass(frozen=True)
class StartVcpu:
    number: int


@dataclass(frozen=True)
class Shutdown:
    reason: str
    fault: str = ""
    """What went wrong, if it was not the guest that asked."""


Request = Sleep | SlowHypercall | StartVcpu | Shutdown
