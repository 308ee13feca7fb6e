"""Snapshots of a domain, whether it runs or has ended."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from agent.base.errors import AgentError
from agent.recording.facts import Header
from agent.targets.live_copy import Piece, take_live
from agent.targets.snapshot import Snapshot
from agent.targets.xen.host import Host
from agent.targets.xen.kernel import Kernel
from agent.targets.xen.target import CLAIM_KIND
from agent.targets.xen.vcpus import (
    SPARE_CAPACITY,
    in_place,
    read_contexts,
    use_page_tables,
    walk_vcpus,
)
from hypercall.domains import Domain, describe_end, get_domain
from hypercall.guest_memory import open_memory
from hypercall.layouts import PAGE_SIZE, DomainFlag
from hypercall.pause import DomainPauser
from hypercall.transport import SharedRegion
from symbolize.allocators.dlmalloc import STACK_SIZE, Dlmalloc, find_dlmalloc
from symbolize.allocators.statics import variables
from symbolize.snapshot import IsReady, Range, Thread

_PIECE = 4 << 20
_MEGABYTE, _GIGABYTE = 1 << 20, 1 << 30
_RSP, _RED_ZONE = 7, 128


class DomainSource:
    def __init__(self, host: Host, domain: Domain, kernel: Kernel, header: Header) -> None:
        self._host = host
        self._domain = domain
        self._kernel = kernel
        self._header = header
        self._guest = open_memory(host.xen, domain)
        self._glance: Snapshot | None = None

    def glance(self) -> Snapshot:
        if self._glance is None:
            domain = self._domain
            if self._guest.rationed and not domain.ended:
                raise AgentError(
                    f"'{domain.name}' has memory that is populated on demand, and copying it "
                    "could crash the guest. Boot it with maxmem equal to memory"
                )
            contexts = read_contexts(self._host.xen, domain)
            found = in_place(self._header, self._kernel, self._guest, contexts, domain.memory)
            self._glance = replace(found, ending=domain.state if domain.ended else "")
        return self._glance

    def take(self, is_ready: IsReady) -> Snapshot:
        glance, domain = self.glance(), self._domain
        if domain.ended:
            return replace(glance, ready=is_ready(glance.memory, glance.threads))
        kernel = self._kernel
        heap = find_dlmalloc(kernel.image, glance.memory.read) if kernel.image else None
        target = _LiveDomain(self._host, domain, kernel, heap)
        try:
            return take_live(self._host.runner, target, glance, is_ready)
        finally:
            target.close()

    def close(self) -> None:
        self._guest.unmap()
        if self._glance:
            self._glance.memory.check()


class _LiveDomain:
    """A `live_copy.LiveTarget`."""

    def __init__(self, host: Host, domain: Domain, kernel: Kernel, heap: Dlmalloc | None) -> None:
        self._host = host
        self._domain = domain
        self._kernel = kernel
        self._heap = heap
        self._walker = kernel.new_walker()
        self._claim = host.runner.claims.create(
            CLAIM_KIND, {"domain": domain.id, "uuid": domain.uuid}
        )
        self._pauser = DomainPauser(host.xen, domain, self._claim.address)
        self._xen = host.xen
        self._guest = open_memory(host.xen, domain)
        self._regions: list[SharedRegion] = []

    def capacity(self) -> int:
        return 2 * self._domain.memory + SPARE_CAPACITY

    def descriptors(self) -> Collection[int]:
        return [self._claim.descriptor]

    def begin(self) -> None:
        self._xen = self._host.connect()
        self._guest = open_memory(self._xen, self._domain)
        self._poll()
        for context in list(read_contexts(self._xen, self._domain).values())[:1]:
            use_page_tables(self._guest, context)

    def read(self, address: int, size: int) -> bytes | None:
        return self._guest.read(address, size)

    def in_use(self, threads: list[Thread]) -> Iterator[Range]:
        """A unikernel has its memory in one stretch, from the image on."""
        if not (image := self._kernel.image):
            return
        base = min(segment.address for segment in image.segments) // _GIGABYTE * _GIGABYTE
        start = min((start for start, _ in variables(image)), default=base)
        # A few frames of a PVH guest's memory are not its own, and Xen does not count those.
        end = base + self._domain.memory + -self._domain.memory % _MEGABYTE
        heap, top = self._heap, self._heap.end(self.read) if self._heap else None
        if heap is None or top is None or not start < top <= heap.memory_end <= end:
            yield start, end
            return
        pointers = [thread.registers[_RSP] - _RED_ZONE for thread in threads]
        stack = min([heap.memory_end - STACK_SIZE, *(sp for sp in pointers if sp > top)])
        yield from ((start, top), (stack, heap.memory_end))

    def pieces(self, ranges: list[Range]) -> Iterator[Piece | None]:
        for start, end in ranges:
            for address in range(start, end, _PIECE):
                frames = self._guest.frames(address, min(_PIECE, end - address))
                for present, group in groupby(frames, lambda frame: frame >= 0):
                    run = array("q", group)
                    yield from self._map(address, run) if present else [None]
                    address += len(run) * PAGE_SIZE

    def is_stopped(self) -> bool:
        self._poll()
        return bool(self._pauser.flags & DomainFlag.PAUSED)

    def pause(self) -> list[Thread] | None:
        self._poll()
        if not self._pauser.pause():
            return None
        contexts = read_contexts(self._xen, self._domain)
        return walk_vcpus(self._walker, self._guest, contexts, self._kernel.idle_addresses)

    def resume(self) -> bool:
        return self._pauser.held and self._pauser.release()

    def end(self) -> None:
        self._pauser.release_if_held()
        self._guest.unmap()
        while self._regions:
            self._regions.pop().close()

    def rescue(self) -> None:
        self._pauser.release_if_held()

    def close(self) -> None:
        self._pauser.close()
        self._claim.drop()

    def _poll(self) -> None:
        if not self._pauser.poll():
            now = get_domain(self._xen, self._domain.id)
            advice = ". It is preserved, so run this again" if now and now.preserved else ""
            ending = describe_end(self._pauser.flags)
            raise AgentError(f"'{self._domain.name}' ended before it was copied ({ending}){advice}")

    def _map(self, address: int, frames: Sequence[int]) -> Iterator[Piece | None]:
        """A page table may name frames that the guest does not have, and one fails the call."""
        try:
            region = self._xen.transport.map_frames(self._domain.id, frames)
        except OSError:
            yield None
            if half := len(frames) // 2:
                yield from self._map(address, frames[:half])
                yield from self._map(address + half * PAGE_SIZE, frames[half:])
            return
        self._regions.append(region)
        copy_into = partial(self._copy, address, frames, region)
        yield Piece(address, address + len(frames) * PAGE_SIZE, copy_into)

    def _copy(
        self, address: int, frames: Sequence[int], region: SharedRegion, room: memoryview
    ) -> int:
        """The guest may have changed its page tables since the frames were mapped."""
        if self._guest.frames(address, len(room)) != frames:
            return 0
        room[:] = region.view
        return len(room)
