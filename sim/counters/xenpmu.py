"""vPMU's mode. The counters themselves belong to dom0's kernel, which is not simulated."""

import errno

from hypercall.xenpmu import MODE_GET, MODE_SET, PMU_PARAMS, VERSION_MINOR, Mode
from sim.errors import Refusal
from sim.structs import cleared_struct_at, struct_at
from sim.toolstack import Toolstack

_PER_GUEST_MODES = {Mode.SELF, Mode.HV}


class Vpmu:
    def __init__(self, toolstack: Toolstack) -> None:
        self.mode: Mode | None = None
        """None unless Xen was booted with `vpmu=on`, which starts it in mode `self`."""
        self._toolstack = toolstack

    def hypercall(self, op: int, pointer: int) -> int:
        if self.mode is None:
            raise Refusal(errno.EOPNOTSUPP)
        if op == MODE_GET:
            answer = cleared_struct_at(PMU_PARAMS, pointer)
            answer.val, answer.version__min = self.mode, VERSION_MINOR
            return 0
        request = struct_at(PMU_PARAMS, pointer)
        if op != MODE_SET or request.version__maj or request.val not in list(Mode):
            raise Refusal(errno.EINVAL)
        # In these modes each guest has virtual counters, and Xen will not take them away.
        has_guests = len(self._toolstack.domains) > 1
        if has_guests and self.mode in _PER_GUEST_MODES and request.val not in _PER_GUEST_MODES:
            raise Refusal(errno.EBUSY)
        self.mode = Mode(request.val)
        return 0
