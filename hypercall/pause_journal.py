"""Tells whether a sampler that died with its guardian left a domain paused.

Xen's pause count does not say whose pause it holds, and a hypercall buffer dies with its
processes. So the multicalls that pause and unpause each carry one more entry, whose answer Xen
writes into the journal, a file that outlives us. A multicall always runs to its end, so the answer
proves that the entry before it ran. Linux may move the file's page during the call and lose an
answer; the phase, which the sampler writes itself, shows when one could be missing.
"""

from enum import Enum, IntEnum, auto

from construct import Bytes, Int64ul

from hypercall import layouts
from hypercall.c_struct import Layout
from hypercall.domains import Domain
from hypercall.layouts import DomainFlag

JOURNAL = Layout(
    "",
    168,
    phase=(0, Int64ul),
    # A getdomaininfo, made straight after the pause.
    paused=(8, Bytes(layouts.DOMCTL.size)),
    # Xen's extra version, written straight after the unpause over bytes of all ones.
    released=(152, Bytes(layouts.EXTRAVERSION_SIZE)),
)
UNWRITTEN = 0xFF


class Phase(IntEnum):
    FREE = 0
    HOLDING = 1
    RELEASING = 2


class Ownership(Enum):
    NOT_OURS = auto()
    OURS = auto()
    UNKNOWN = auto()


def pause_ownership(journal: bytes | memoryview, domain: Domain) -> Ownership:
    """Whether the dead sampler holds one of the pauses that the domain has now."""
    record = JOURNAL.parse(journal)
    if record.phase == Phase.FREE or not domain.paused or domain.flags & DomainFlag.DYING:
        return Ownership.NOT_OURS
    if record.phase == Phase.RELEASING and record.released[0] != UNWRITTEN:
        return Ownership.NOT_OURS
    at_pause = layouts.DOMAIN_INFO.parse(layouts.DOMCTL.parse(record.paused).u)
    if not at_pause.flags & DomainFlag.PAUSED:
        return Ownership.UNKNOWN
    if at_pause.cpu_time != domain.cpu_time:
        # It has run since, so someone released it by hand and this pause is a later one.
        return Ownership.NOT_OURS
    # A blocked domain may have been released and paused again without running.
    if record.phase == Phase.RELEASING or at_pause.flags & DomainFlag.BLOCKED:
        return Ownership.UNKNOWN
    return Ownership.OURS
