"""What can go wrong in a simulation."""

from hypercall.errors import XenError


class SimulationError(XenError):
    """The simulator cannot do what was asked. The message says why and what to try."""


class Refusal(Exception):
    """Ends a simulated hypercall with an errno."""

    def __init__(self, errno: int) -> None:
        self.errno = errno
