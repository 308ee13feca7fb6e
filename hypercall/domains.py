"""Lists domains and finds one by its name or id."""

import errno
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from hypercall import layouts
from hypercall.errors import XenError
from hypercall.layouts import DomainFlag, Domctl, Sysctl
from hypercall.xen import HypercallError, Xen

_LIST_BATCH = 64
_ENDINGS = {
    "crash": "crashed",
    "reboot": "rebooted",
    "suspend": "suspended",
    "watchdog": "timed out",
}


class NoSuchDomainError(XenError):
    """No live domain has the name or id that was asked for."""


@dataclass(frozen=True)
class Domain:
    """A domain as it was at one moment."""

    id: int
    uuid: str
    name: str
    vcpus: int
    flags: int
    cpu_time: int
    memory: int
    """In bytes."""

    @property
    def hvm(self) -> bool:
        """True for PVH too; false for PV."""
        return bool(self.flags & DomainFlag.HVM_GUEST)

    @property
    def paused(self) -> bool:
        return bool(self.flags & DomainFlag.PAUSED)

    @property
    def ended(self) -> bool:
        return bool(self.flags & (DomainFlag.DYING | DomainFlag.SHUTDOWN))

    @property
    def preserved(self) -> bool:
        """Whether it has ended, and still has its memory and registers."""
        return self.ended and not self.flags & DomainFlag.DYING

    @property
    def state(self) -> str:
        if self.ended:
            return describe_end(self.flags)
        if self.paused:
            return "paused"
        return "blocked" if self.flags & DomainFlag.BLOCKED else "running"


def describe_end(flags: int) -> str:
    """What happened to a domain that is shut down or dying."""
    if not flags & DomainFlag.SHUTDOWN:
        return "destroyed"
    return describe_reason(flags >> layouts.SHUTDOWN_SHIFT & 0xFF)


def describe_reason(number: int) -> str:
    """A reason for shutting down, in words that follow "has"."""
    return _ENDINGS.get(dict(enumerate(layouts.SHUTDOWN_REASONS)).get(number, ""), "shut down")


def list_domains(xen: Xen) -> list[Domain]:
    """Every domain, dom0 and the dying included, by rising id."""
    entry = xen.release.domain_info
    domains: list[Domain] = []
    with xen.buffer(entry.size * _LIST_BATCH) as entries:
        while True:
            request = layouts.DOMAIN_INFO_LIST.build(
                first_domain=domains[-1].id + 1 if domains else 0,
                max_domains=_LIST_BATCH,
                buffer=entries.address,
            )
            answer = xen.sysctl(Sysctl.GETDOMAININFOLIST, request)
            count = layouts.DOMAIN_INFO_LIST.parse(answer).num_domains
            for index in range(count):
                domains.append(_domain(xen, entry.parse(entries.view[index * entry.size :])))
            if count < _LIST_BATCH:
                return domains


def get_domain(xen: Xen, domain_id: int) -> Domain | None:
    try:
        info = layouts.DOMAIN_INFO.parse(xen.domctl(Domctl.GETDOMAININFO, domain_id))
    except HypercallError as error:
        if error.errno != errno.ESRCH:
            raise
        return None
    # Up to 4.17, Xen answers for the next higher domain when this one is missing.
    return _domain(xen, info) if info.domain == domain_id else None


def find_domain(xen: Xen, wanted: str, preserved_too: bool = False) -> Domain:
    """The guest with this id or, failing that, this name. The toolstack reads it so too.

    A live guest goes before a preserved one of the same name.
    """
    domains = [domain for domain in list_domains(xen) if domain.preserved or not domain.ended]
    named = [domain for domain in domains if str(domain.id) == wanted] or [
        domain for domain in domains if domain.name == wanted
    ]
    matches = [domain for domain in named if not domain.ended] or named
    if matches and matches[0].ended and not preserved_too:
        raise NoSuchDomainError(
            f"'{wanted}' has {matches[0].state}, so there is nothing to sample. "
            f"To see why, run: unikprof-agent dump --domain {matches[0].id}"
        )
    if not matches:
        guests = ", ".join(
            f"{domain.name} ({domain.id}{f', {domain.state}' if domain.ended else ''})"
            for domain in domains
            if domain.id
        )
        there = f"The guests here are: {guests}" if guests else "No guest is running"
        raise NoSuchDomainError(f"there is no domain '{wanted}'. {there}")
    if len(matches) > 1:
        ids = " and ".join(str(domain.id) for domain in matches)
        raise XenError(f"the domains {ids} are all named '{wanted}'. Give an id")
    if matches[0].id == 0:
        raise XenError(f"'{wanted}' is dom0, which cannot pause itself. Profile it with perf")
    return matches[0]


def _domain(xen: Xen, info: Any) -> Domain:
    name = xen.transport.read_store(f"/local/domain/{info.domain}/name") or b""
    return Domain(
        id=info.domain,
        uuid=str(UUID(bytes=info.handle)),
        name=name.decode(errors="backslashreplace"),
        vcpus=info.max_vcpu_id + 1,
        flags=info.flags,
        cpu_time=info.cpu_time,
        memory=info.tot_pages * layouts.PAGE_SIZE,
    )
