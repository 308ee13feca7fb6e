"""Typed calls to Xen, for everything outside a sample's pause."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hypercall import layouts
from hypercall.c_struct import Layout
from hypercall.errors import XenError
from hypercall.layouts import Domctl, MemoryOp, Op, SchedulerId, Sysctl, XenVersion
from hypercall.transport import SharedRegion, Transport


class HypercallError(XenError):
    """Xen answered a call with an error."""

    def __init__(self, call: str, code: int) -> None:
        message = f"Xen refused {call}: {os.strerror(code)}"
        if code in (errno.EPERM, errno.EACCES):
            message += ". Run this in dom0; an XSM policy or a Secure Boot build may forbid it"
        super().__init__(message)
        self.errno = code


class Xen:
    """A host whose release we know. Safe to share between threads."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        number = self.call("xen_version", Op.XEN_VERSION, XenVersion.VERSION, 0)
        self.version = (number >> 16, number & 0xFFFF)
        if self.version not in layouts.RELEASES:
            raise XenError(
                f"this host runs Xen {_dotted(self.version)}, whose hypercall layouts are not "
                f"known. This version supports Xen {_dotted(min(layouts.RELEASES))} to "
                f"{_dotted(max(layouts.RELEASES))}; look for a newer unikprof"
            )
        self.release = layouts.RELEASES[self.version]

    @contextmanager
    def buffer(self, size: int, content: bytes = b"") -> Iterator[SharedRegion]:
        """Memory for a call's arguments or answer, freed on leaving the block."""
        region = self.transport.allocate(size)
        try:
            region.view[: len(content)] = content
            yield region
        finally:
            region.close()

    def call(self, name: str, op: int, first: int, second: int = 0) -> int:
        result = self.transport.hypercall(op, first, second)
        if result < 0:
            raise HypercallError(name, -result)
        return result

    def domctl_request(self, command: int, domain_id: int, body: bytes = b"") -> bytes:
        return layouts.DOMCTL.build(
            cmd=command,
            interface_version=self.release.domctl_version,
            domain=domain_id,
            u=body.ljust(_body_size(layouts.DOMCTL), b"\0"),
        )

    def domctl(self, command: Domctl, domain_id: int, body: bytes = b"") -> bytes:
        """Make a domctl and return its body as Xen left it."""
        request = self.domctl_request(command, domain_id, body)
        name = f"{command.name.lower()} on domain {domain_id}"
        return layouts.DOMCTL.parse(self._call_with_buffer(name, Op.DOMCTL, request)).u

    def sysctl(self, command: Sysctl, body: bytes = b"") -> bytes:
        """Make a sysctl and return its body as Xen left it."""
        request = layouts.SYSCTL.build(
            cmd=command,
            interface_version=self.release.sysctl_version,
            u=body.ljust(_body_size(layouts.SYSCTL), b"\0"),
        )
        return layouts.SYSCTL.parse(
            self._call_with_buffer(command.name.lower(), Op.SYSCTL, request)
        ).u

    def full_version(self) -> str:
        """Such as `4.17.5`."""
        with self.buffer(layouts.EXTRAVERSION_SIZE) as extra:
            self.call("xen_version", Op.XEN_VERSION, XenVersion.EXTRAVERSION, extra.address)
            suffix = bytes(extra.view[: layouts.EXTRAVERSION_SIZE]).partition(b"\0")[0]
        return _dotted(self.version) + suffix.decode(errors="backslashreplace")

    def physinfo(self) -> Any:
        return layouts.PHYSINFO.parse(self.sysctl(Sysctl.PHYSINFO))

    def vcpu_info(self, domain_id: int, vcpu: int) -> Any:
        request = layouts.VCPU_INFO.build(vcpu=vcpu)
        return layouts.VCPU_INFO.parse(self.domctl(Domctl.GETVCPUINFO, domain_id, request))

    def vcpu_context(self, domain_id: int, vcpu: int) -> Any:
        """A vCPU's registers. Xen pauses and resumes it within the call."""
        with self.buffer(layouts.VCPU_CONTEXT.size) as context:
            request = layouts.VCPU_CONTEXT_REQUEST.build(vcpu=vcpu, ctxt=context.address)
            self.domctl(Domctl.GETVCPUCONTEXT, domain_id, request)
            return layouts.VCPU_CONTEXT.parse(context.view)

    def hvm_cpu(self, domain_id: int, vcpu: int) -> Any:
        """The state of an HVM or PVH vCPU that `vcpu_context` leaves out."""
        with self.buffer(layouts.HVM_CPU.size) as cpu:
            request = layouts.HVM_CONTEXT_REQUEST.build(
                type=layouts.HVM_SAVE_CODE_CPU,
                instance=vcpu,
                bufsz=layouts.HVM_CPU.size,
                buffer=cpu.address,
            )
            self.domctl(Domctl.GETHVMCONTEXT_PARTIAL, domain_id, request)
            return layouts.HVM_CPU.parse(cpu.view)

    def address_size(self, domain_id: int) -> int:
        """32 or 64, for a PV domain."""
        return layouts.ADDRESS_SIZE.parse(self.domctl(Domctl.GET_ADDRESS_SIZE, domain_id)).size

    def is_scheduled_by(self, domain_id: int, scheduler: SchedulerId) -> bool:
        """Each CPU pool has its own scheduler, and Xen refuses to answer for another."""
        request = layouts.SCHEDULER_REQUEST.build(sched_id=scheduler, cmd=layouts.SCHEDOP_GETINFO)
        try:
            self.domctl(Domctl.SCHEDULER_OP, domain_id, request)
        except HypercallError as error:
            if error.errno != errno.EINVAL:
                raise
            return False
        return True

    def pod_target(self, domain_id: int) -> Any:
        """How much of an HVM or PVH domain's memory is populated on demand."""
        request = layouts.POD_TARGET.build(domid=domain_id)
        with self.buffer(len(request), request) as target:
            self.call("get_pod_target", Op.MEMORY_OP, MemoryOp.GET_POD_TARGET, target.address)
            return layouts.POD_TARGET.parse(target.view)

    def _call_with_buffer(self, name: str, op: Op, request: bytes) -> bytes:
        with self.buffer(len(request), request) as region:
            self.call(name, op, region.address)
            return bytes(region.view[: len(request)])


def _body_size(envelope: Layout) -> int:
    return envelope.size - envelope.offset("u")


def _dotted(version: tuple[int, int]) -> str:
    return "{}.{}".format(*version)
