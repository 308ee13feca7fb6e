"""Gives a `MemoryWatch` a domain's memory, and keeps none of it mapped in between."""

from contextlib import suppress

from agent.recording.memory import MemoryReading
from agent.targets.memory_watch import MemoryWatch
from agent.targets.xen.kernel import Kernel
from agent.targets.xen.vcpus import use_page_tables
from hypercall.domains import Domain
from hypercall.errors import XenError
from hypercall.guest_memory import GuestMemory, open_memory
from hypercall.xen import Xen


class DomainMemoryWatch:
    def __init__(self, xen: Xen, domain: Domain, kernel: Kernel) -> None:
        self._xen = xen
        self._domain = domain
        self._watch = MemoryWatch(lambda: [kernel.module])
        self._guest: GuestMemory | None = None

    def reading(self, has_run: bool) -> MemoryReading | None:
        if self._watch.is_due(has_run):
            # Anything may fail on a domain that is going away.
            with suppress(XenError):
                self._update()
        return self._watch.last

    def _update(self) -> None:
        self._guest = guest = self._guest or open_memory(self._xen, self._domain)
        # The search follows stray numbers, which would populate such a guest's memory.
        if guest.rationed:
            return
        if self._watch.is_searching:
            use_page_tables(guest, self._xen.vcpu_context(self._domain.id, 0))
        try:
            self._watch.update(guest.read, self._domain.memory)
        finally:
            guest.unmap()
