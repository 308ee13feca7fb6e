# cython: language_level=3, boundscheck=False, wraparound=False
"""The three multicalls of a sample: poll the vCPUs, pause and read them, unpause.

Every request is built beforehand in one hypercall buffer. A forked guardian shares that buffer,
and Xen writes each entry's result into it, so `held` is exact even after the sampler was killed.
"""

from typing import TYPE_CHECKING
from uuid import UUID

import cython
from cython.cimports.libc.errno import EOVERFLOW, ESRCH
from cython.cimports.libc.string import memcmp, memcpy, memset

from hypercall import layouts
from hypercall.domains import Domain
from hypercall.layouts import DOMAIN_INFO, DOMCTL, VCPU_CONTEXT, VCPU_INFO, DomainFlag, Domctl, Op
from hypercall.pause_journal import JOURNAL, UNWRITTEN, Phase
from hypercall.xen import HypercallError, Xen

if TYPE_CHECKING:
    from cython.cimports.hypercall.pause import MulticallEntry, VcpuState

# No hypercall returns this, so a result slot that still holds it has not run.
_NOT_RUN = cython.declare(cython.longlong, 1 << 62)

# The buffer's requests, by index. Each vCPU then has two: its state and its context.
_INFO = cython.declare(cython.int, 0)
_PAUSE = cython.declare(cython.int, 1)
_UNPAUSE = cython.declare(cython.int, 2)
_PER_VCPU = cython.declare(cython.int, 3)

# C copies of the constants, so that no Python object is touched during a pause.
_MULTICALL = cython.declare(cython.int, Op.MULTICALL)
_DOMCTL = cython.declare(cython.int, Op.DOMCTL)
_XEN_VERSION = cython.declare(cython.int, Op.XEN_VERSION)
_EXTRAVERSION = cython.declare(cython.int, layouts.XenVersion.EXTRAVERSION)
_ENDED = cython.declare(cython.uint, DomainFlag.DYING | DomainFlag.SHUTDOWN)
_BLOCKED_FLAG = cython.declare(cython.uint, DomainFlag.BLOCKED)
_REQUEST_SIZE = cython.declare(cython.int, DOMCTL.size)
_DOMAIN = cython.declare(cython.int, DOMCTL.offset("domain"))
_FLAGS = cython.declare(cython.int, DOMCTL.offset("u") + DOMAIN_INFO.offset("flags"))
_UUID = cython.declare(cython.int, DOMCTL.offset("u") + DOMAIN_INFO.offset("handle"))
_ONLINE = cython.declare(cython.int, DOMCTL.offset("u") + VCPU_INFO.offset("online"))
_BLOCKED = cython.declare(cython.int, DOMCTL.offset("u") + VCPU_INFO.offset("blocked"))
_RUNNING = cython.declare(cython.int, DOMCTL.offset("u") + VCPU_INFO.offset("running"))
_CPU_TIME = cython.declare(cython.int, DOMCTL.offset("u") + VCPU_INFO.offset("cpu_time"))
_CONTEXT_SIZE = cython.declare(cython.int, VCPU_CONTEXT.size)
_CONTROL_REGISTERS = cython.declare(cython.int, VCPU_CONTEXT.offset("ctrlreg"))
_REGISTERS = cython.declare(cython.int[17])
_REGISTERS[:] = [VCPU_CONTEXT.offset(f"user_regs__{name}") for name in layouts.REGISTER_OFFSETS]
_JOURNAL_PHASE = cython.declare(cython.int, JOURNAL.offset("phase"))
_JOURNAL_PAUSED = cython.declare(cython.int, JOURNAL.offset("paused"))
_JOURNAL_RELEASED = cython.declare(cython.int, JOURNAL.offset("released"))
_UNWRITTEN = cython.declare(cython.int, UNWRITTEN)
_FREE = cython.declare(cython.int, Phase.FREE)
_HOLDING = cython.declare(cython.int, Phase.HOLDING)
_RELEASING = cython.declare(cython.int, Phase.RELEASING)


class DomainPauser:
    """Pauses one domain. `journal` is the address of a `JOURNAL` record, which we keep current."""

    def __init__(self, xen: Xen, domain: Domain, journal: int) -> None:
        self._transport = xen.transport
        self._domain_id = domain.id
        self.vcpus = domain.vcpus
        self._uuid = list(UUID(domain.uuid).bytes)
        self._journal = cython.cast(cython.p_uchar, cython.cast(cython.size_t, journal))
        self._phase = cython.cast(cython.p_ulonglong, self._journal + _JOURNAL_PHASE)

        entries_size = (5 + 3 * self.vcpus) * layouts.MULTICALL_ENTRY.size
        requests_size = (_PER_VCPU + 2 * self.vcpus) * _REQUEST_SIZE
        size = entries_size + requests_size + self.vcpus * _CONTEXT_SIZE
        self._buffer = xen.transport.allocate(size)
        start: cython.size_t = self._buffer.address
        self._release = cython.cast(cython.pointer[MulticallEntry], start)
        self._before_pause = self._release + 2
        self._pause = self._before_pause + self.vcpus
        self._poll = self._pause + 2 + self.vcpus
        self._requests = cython.cast(cython.p_uchar, self._poll + 1 + self.vcpus)
        self._contexts = self._requests + cython.cast(cython.size_t, requests_size)
        requests = _build_requests(xen, domain, cython.cast(cython.size_t, self._contexts))
        self._buffer.view[entries_size : entries_size + requests_size] = requests
        self._pause[0].result = _NOT_RUN

    def poll(self) -> cython.bint:
        """Read each vCPU's state without pausing. False once the domain has ended."""
        index: cython.int
        info: cython.p_uchar = self._request(_INFO)
        _fill(self._poll, info)
        for index in range(self.vcpus):
            _fill(self._poll + 1 + index, self._request(_PER_VCPU + 2 * index))
        self._multicall(self._poll, 1 + self.vcpus)
        self._requested = 0
        if self._poll[0].result not in (0, -ESRCH):
            raise HypercallError("getdomaininfo", -self._poll[0].result)
        # Up to 4.17 a missing id gets the next domain's answer, and ids are used again.
        if self._poll[0].result != 0 or not (
            cython.cast(cython.p_ushort, info + _DOMAIN)[0] == self._domain_id
            and memcmp(info + _UUID, self._uuid, 16) == 0
        ):
            cython.cast(cython.p_ushort, info + _DOMAIN)[0] = self._domain_id
            self.flags = DomainFlag.DYING
            return False
        self.flags = cython.cast(cython.p_uint, info + _FLAGS)[0]
        return not self.flags & _ENDED

    def vcpu(self, index: cython.int) -> VcpuState:
        """A vCPU's state at the last poll, or as the pause began."""
        answer: cython.p_uchar = self._request(_PER_VCPU + 2 * index)
        return VcpuState(
            online=self._poll[1 + index].result == 0 and answer[_ONLINE],
            blocked=answer[_BLOCKED],
            running=answer[_RUNNING],
            cpu_time=cython.cast(cython.p_longlong, answer + _CPU_TIME)[0],
        )

    def request_context(self, index: cython.int) -> cython.int:
        """Have the next pause read this vCPU. Returns the request's number, for `context`."""
        _fill(self._pause + 2 + self._requested, self._request(_PER_VCPU + 2 * index + 1))
        self._requested += 1
        return self._requested - 1

    def pause(self) -> cython.bint:
        """Pause the domain and read the requested contexts. If True, `release` must follow."""
        index: cython.int
        for index in range(self.vcpus):
            _fill(self._before_pause + index, self._request(_PER_VCPU + 2 * index))
        answer: cython.p_uchar = self._journal + _JOURNAL_PAUSED
        memcpy(answer, self._request(_INFO), _REQUEST_SIZE)
        cython.cast(cython.p_uint, answer + _FLAGS)[0] = 0
        memset(self._journal + _JOURNAL_RELEASED, _UNWRITTEN, 1)
        _fill(self._pause, self._request(_PAUSE))
        _fill(self._pause + 1, answer)
        # In the other order, the last sample's pause would for a moment look unreleased.
        self._pause[0].result = _NOT_RUN
        self._release[0].result = _NOT_RUN
        self._phase[0] = _HOLDING
        self._multicall(self._before_pause, self.vcpus + 2 + self._requested)
        if self._pause[0].result == 0:
            return True
        self._phase[0] = _FREE
        if self._pause[0].result not in (-ESRCH, -EOVERFLOW):
            raise HypercallError("pausedomain", -self._pause[0].result)
        return False

    def all_blocked(self) -> cython.bint:
        """Whether every vCPU had gone to sleep by the time of the pause."""
        answer: cython.p_uchar = self._journal + _JOURNAL_PAUSED
        return cython.cast(cython.p_uint, answer + _FLAGS)[0] & _BLOCKED_FLAG

    def context(self, index: cython.int, number: cython.int) -> cython.p_const_uchar:
        """A requested context during a pause, or NULL if Xen had none."""
        if self._pause[2 + number].result != 0:
            return cython.NULL
        return self._contexts + index * _CONTEXT_SIZE

    def release(self) -> cython.bint:
        """Unpause. False if someone else did so first, so that the guest ran while we read it."""
        _fill(self._release, self._request(_UNPAUSE))
        self._release[1].op = _XEN_VERSION
        self._release[1].args[0] = _EXTRAVERSION
        self._release[1].args[1] = cython.cast(cython.size_t, self._journal + _JOURNAL_RELEASED)
        self._phase[0] = _RELEASING
        self._multicall(self._release, 2)
        self._phase[0] = _FREE
        return self._release[0].result == 0

    @property
    def held(self) -> bool:
        """Whether Xen ran our last pause and not yet its unpause."""
        return self._pause[0].result == 0 and self._release[0].result == _NOT_RUN

    def release_if_held(self) -> None:
        """Undo whatever a dead sampler held. Harmless to repeat."""
        if self.held:
            self.poll()
            # A domain that is only shut down may go on, as after a failed migration.
            if not self.flags & DomainFlag.DYING:
                self.release()
        self._pause[0].result = _NOT_RUN
        self._phase[0] = _FREE

    def close(self) -> None:
        self._buffer.close()

    def _request(self, index: cython.int) -> cython.p_uchar:
        return self._requests + index * _REQUEST_SIZE

    def _multicall(self, entries: cython.pointer[MulticallEntry], count: cython.int) -> None:
        address = cython.cast(cython.size_t, entries)
        result: cython.long = self._transport.hypercall(_MULTICALL, address, count)
        if result < 0:
            raise HypercallError("multicall, which a PVH dom0 has only from Xen 4.15.1", -result)


def read_registers(context: cython.p_const_uchar, registers: cython.p_ulonglong) -> None:
    """Copy the general registers and RIP, in the order of their DWARF numbers."""
    number: cython.int
    for number in range(17):
        registers[number] = cython.cast(cython.p_const_ulonglong, context + _REGISTERS[number])[0]


def control_register(context: cython.p_const_uchar, number: cython.int) -> cython.ulonglong:
    return cython.cast(cython.p_const_ulonglong, context + _CONTROL_REGISTERS)[number]


@cython.cfunc
@cython.exceptval(check=False)
def _fill(entry: cython.pointer[MulticallEntry], request: cython.p_uchar) -> cython.void:
    """Debug builds of Xen overwrite a multicall's entries, so each call fills them again."""
    entry.op = _DOMCTL
    entry.args[0] = cython.cast(cython.size_t, request)


def _build_requests(xen: Xen, domain: Domain, contexts: int) -> bytes:
    requests = [
        (command, b"")
        for command in (Domctl.GETDOMAININFO, Domctl.PAUSEDOMAIN, Domctl.UNPAUSEDOMAIN)
    ]
    for vcpu in range(domain.vcpus):
        context = contexts + vcpu * VCPU_CONTEXT.size
        requests += [
            (Domctl.GETVCPUINFO, VCPU_INFO.build(vcpu=vcpu)),
            (Domctl.GETVCPUCONTEXT, layouts.VCPU_CONTEXT_REQUEST.build(vcpu=vcpu, ctxt=context)),
        ]
    return b"".join(xen.domctl_request(command, domain.id, body) for command, body in requests)
