"""A snapshot of a core file, which needs neither Xen nor root."""

from dataclasses import replace
from pathlib import Path

from agent.sampling.subject import new_header
from agent.targets.core.file import CoreFile
from agent.targets.image_options import ImageOptions
from agent.targets.snapshot import Snapshot
from agent.targets.xen.images import OTHER_SYSTEM, given_image
from agent.targets.xen.kernel import Kernel, has_processes, linux_kernel
from agent.targets.xen.vcpus import in_place, online, use_page_tables
from hypercall.guest_memory import GuestMemory
from symbolize.recover import image_from_memory
from symbolize.snapshot import IsReady

_FROM_MEMORY = (
    "Stacks and names come from the guest's own memory. With --elf and the file that it was "
    "booted from, you get the names of C functions too."
)
_NO_IMAGE = (
    "The guest's memory holds no unwind information, so there are no callers and no names. Give "
    "the file that it was booted from with --elf."
)


class CoreSource:
    def __init__(self, path: Path, options: ImageOptions) -> None:
        core = CoreFile(path)
        contexts = online(dict(enumerate(core.contexts)))
        first = contexts[min(contexts)]
        self._guest = guest = GuestMemory(core, 0, core.hvm)
        use_page_tables(guest, first)
        own = GuestMemory(core, 0, core.hvm)
        kernel = linux_kernel(own, core.hvm, lambda: first, path.name, options)
        notes = list(kernel.linux.notes) if kernel and kernel.linux else []
        if kernel is None:
            image = given_image(path.name, guest.read, options)
            if image is None and has_processes(first):
                notes.append(OTHER_SYSTEM)
            elif image is None:
                image = image_from_memory(guest.read, first.user_regs__rip)
                notes.append(_FROM_MEMORY if image else _NO_IMAGE)
            kernel = Kernel(image, path.name, core.hvm, options)
        header = new_header(
            name=path.name,
            kind="core",
            id=0,
            frequency=0,
            vcpus=len(core.contexts),
            notes=tuple(notes),
        )
        header = replace(header, started=max(path.stat().st_mtime_ns, 0), host="", host_release="")
        self._snapshot = in_place(header, kernel, guest, contexts, core.memory_size)

    def glance(self) -> Snapshot:
        return self._snapshot

    def take(self, is_ready: IsReady) -> Snapshot:
        snapshot = self._snapshot
        return replace(snapshot, ready=is_ready(snapshot.memory, snapshot.threads))

    def close(self) -> None:
        self._guest.unmap()
        self._snapshot.memory.check()
