"""A Linux guest's code, and what turns the walker's stacks into those of a recording."""

from array import array
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from agent.base.errors import AgentError
from agent.recording.code import JIT_LABEL, KERNEL_LABEL
from agent.recording.facts import Sample
from agent.recording.modules import Module
from agent.targets.image_options import ImageOptions
from agent.targets.xen.host import Host
from agent.targets.xen.linux.files import Files
from agent.targets.xen.linux.loaded import LoadedCode
from agent.targets.xen.linux.reader import Found
from agent.targets.xen.linux.target import LinuxTarget, VcpuWalker
from agent.targets.xen.linux.tasks import TaskNames
from agent.targets.xen.target import DomainTarget
from hypercall.domains import Domain
from hypercall.guest_memory import GuestMemory
from hypercall.layouts import REGISTER_OFFSETS
from symbolize.errors import ImageError
from symbolize.linux import addresses, roles
from symbolize.linux.addresses import FILE_BITS, FILES, MARKERS, MAX_FILES, TASK, TASK_MARK
from symbolize.linux.images import find_vmlinux
from symbolize.linux.kernel import LinuxKernel
from symbolize.linux.walker import SystemWalker
from symbolize.lookup import Names
from symbolize.names.generated import GeneratedCode
from symbolize.snapshot import Thread
from symbolize.unwind.end import End

_MARKERS = {
    addresses.USER_CODE: "[user code]",
    addresses.ANONYMOUS_CODE: JIT_LABEL,
    addresses.TRUNCATED_USER_STACK: "[truncated: user stack]",
    addresses.UNKNOWN_CODE: "[unknown code]",
}
_MARK = TASK_MARK.to_bytes(4, "little")
_CACHED = 4096
# Each walk of a snapshot may get as far as one more file.
_MAX_WALKS = 16


class LinuxSystem:
    """`guest` is for it alone. It leaves nothing mapped between calls."""

    def __init__(
        self, found: Found, guest: GuestMemory, hvm: bool, name: str, options: ImageOptions
    ) -> None:
        self.kernel, self._control_registers = found
        self.walker = SystemWalker(self.kernel)
        self.module = _kernel_module(self.kernel, name, options)
        self.files = Files(self.kernel.layout, self.walker.mappings, options)
        self._guest = guest
        self._hvm = hvm
        self._loaded = LoadedCode(self.kernel.layout)
        self._tasks = TaskNames()
        self._file_numbers: set[int] = set()
        self._name_at = lru_cache(_CACHED)(self.kernel.functions.name_at)
        markers = [GeneratedCode(text, address, 1) for address, text in _MARKERS.items()]
        self.modules = [
            self.module,
            self._loaded.unnamed(self.kernel.text.stop),
            self._tasks.module,
            Module("", MARKERS, MARKERS + len(markers), 0, Names(None, generated=markers)),
        ]
        """It grows, and a later one hides an earlier one."""

    @property
    def notes(self) -> tuple[str, ...]:
        return (self.kernel.lacks,) if self.kernel.lacks else ()

    def open_target(self, host: Host, domain: Domain, every_vcpu: bool) -> DomainTarget:
        return LinuxTarget(host, domain, self.walker, self.files.feed, every_vcpu)

    def still_runs(self) -> bool:
        """False once the guest has started another kernel, as kexec does."""
        self._guest.use_page_tables(*self._control_registers)
        try:
            return self.kernel.still_runs(self._guest.read)
        finally:
            self._guest.unmap()

    def finish(self, samples: list[Sample]) -> list[Sample]:
        """The samples as they are recorded. Any code that is new to us joins `modules`."""
        self._tasks.trim()
        finished = []
        for sample in samples:
            stack, idle = self._finish(sample.stack, sample.end) if sample.stack else (b"", False)
            finished.append(sample._replace(stack=stack, idle=sample.idle or idle))
        self._learn(sample.stack for sample in finished)
        return finished

    def threads(self, read_contexts: Callable[[], Mapping[int, Any]]) -> list[Thread]:
        """Walks the vCPUs again and again, until no stack leads to a new file."""
        vcpu, threads = VcpuWalker(self._guest, self._hvm, self.walker), []
        for _ in range(_MAX_WALKS):
            threads = [self._thread(vcpu, *pair) for pair in sorted(read_contexts().items())]
            self._learn(array("Q", thread.stack).tobytes() for thread in threads)
            if not self.files.feed.receive():
                break
            self.walker.set_tables(self.files.feed.tables)
        return threads

    def _thread(self, vcpu: VcpuWalker, number: int, context: Any) -> Thread:
        walked, end, halted = vcpu.walk(context)
        stack, idle = self._finish(walked, end)
        registers = tuple(context[f"user_regs__{name}"] for name in REGISTER_OFFSETS)
        return Thread(number, registers, tuple(array("Q", stack)), end, halted or idle)

    def _finish(self, stack: bytes, end: int) -> tuple[bytes, bool]:
        """The stack under its task's frame, and whether that is the idle task at rest."""
        if len(stack) <= TASK.size or not stack.endswith(_MARK):
            return stack, self._is_idle(stack, False)
        frames, (name, process, pid, _) = stack[: -TASK.size], TASK.unpack(stack[-TASK.size :])
        task = self._tasks.address(name, process, pid).to_bytes(8, "little")
        return frames + task, not pid and self._is_idle(frames, end != End.ROOT)

    def _is_idle(self, stack: bytes, presumed: bool) -> bool:
        """The idle task also boots the kernel, and takes interrupts."""
        names = list(map(self._name_at, array("Q", stack)))
        in_loop = presumed or any(map(roles.is_idle_loop, names))
        return in_loop and not any(map(roles.is_interrupt, names))

    def _learn(self, stacks: Iterable[bytes]) -> None:
        seen, text = set(array("Q", b"".join(stacks))), self.kernel.text
        loaded = [a for a in seen if a >= text.stop]
        numbers = {(a - FILES) >> FILE_BITS for a in seen if a < MARKERS} - self._file_numbers
        files = sorted(number for number in numbers if 0 <= number < MAX_FILES)
        self._file_numbers.update(files)
        read = self._guest.read
        self._guest.use_page_tables(*self._control_registers)
        try:
            self.modules += [self.files.load(read, number) for number in files]
            with suppress(ImageError):  # A tree may lead all over the guest's memory.
                self.modules += self._loaded.changes(read, loaded) if loaded else ()
        finally:
            self._guest.unmap()


def _kernel_module(kernel: LinuxKernel, name: str, options: ImageOptions) -> Module:
    """Only its build id can tell whether a file fits, since the kernel patches its own code."""
    image = options.load() or find_vmlinux(kernel, options.debug_dirs)
    if image and image.build_id != kernel.build_id:
        raise AgentError(
            f"'{name}' is not running this image: it runs Linux {kernel.release}, whose build id "
            f"is {kernel.build_id.hex() or 'missing'}. Give that vmlinux, or leave out --elf"
        )
    if image:
        kernel.functions.bias = kernel.text.start - image.text_ranges[0][0]
    return Module(
        image.path if image else f"Linux {kernel.release.replace('/', '')}".strip(),
        kernel.text.start,
        kernel.text.stop,
        kernel.functions.bias,
        Names(None, source=kernel.functions),
        image,
        KERNEL_LABEL,
        kernel.build_id,
    )
