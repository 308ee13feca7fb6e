"""What a recording says about code, so that it opens without the image."""

from pathlib import PurePath
from typing import NamedTuple

XEN = "[xen]"
WAKE_UP = "[sleep and wake-up]"
JIT_LABEL = "[jit]"
HEAP_LABEL = "[heap]"
KERNEL_LABEL = "[kernel]"
TASK_LABEL = "[task]"
"""A Linux guest's stacks each have one frame in this module. See `Location.process`."""
MODULE_PATH = "[module]"
"""That of a Linux guest's module or BPF program, whose label is its name."""
GUEST_PREFIX = "guest:"
"""It begins the path of a Linux guest's file, so that none is taken for one of dom0's."""
WAITS_LABEL = "[waits]"
NEVER_MOVED, ONLY_GREW = "[never moved]", "[only grew]"
MAX_INLINED = 64


class ModuleInfo(NamedTuple):
    """An image, and where its code was. A link-time address plus `bias` is a run-time one."""

    path: str
    start: int
    end: int
    bias: int = 0
    file_offset: int = 0
    """Where the byte at `start` is in the file."""
    build_id: str = ""
    text_hash: str = ""
    label: str = ""
    advice: str = ""
    """Which file would give better names."""

    @property
    def name(self) -> str:
        return self.label or PurePath(self.path).name

    @property
    def is_xen(self) -> bool:
        return XEN in (self.label, self.path)


class Function(NamedTuple):
    name: str
    symbol: str = ""
    start: int = 0
    """A link-time address."""
    size: int = 0
    file: str = ""
    line: int = 0
    language: str = ""
    key: str = ""
    """The same in the next build, where `name` may differ. Empty if that is `name` itself."""
    fingerprint: str = ""
    """A hash of its code that is the same wherever that is linked. It tells namesakes apart."""


class Line(NamedTuple):
    function: str
    file: str
    line: int


class Location(NamedTuple):
    """A run-time lookup address: a program counter, or a return address less one."""

    address: int
    module: ModuleInfo | None = None
    function: Function | None = None
    lines: tuple[Line, ...] = ()
    """Innermost first. All but the last are inlined."""

    @property
    def link_address(self) -> int:
        return (self.address - self.module.bias) % 2**64 if self.module else self.address

    @property
    def name(self) -> str:
        return self.function.name if self.function else f"{self.link_address:#x}"

    @property
    def process(self) -> tuple[str, int] | None:
        """The name and the id of a task's process, if this is a task's frame."""
        if not (self.function and self.module and self.module.label == TASK_LABEL):
            return None
        return self.function.symbol, self.link_address - self.function.start

    @property
    def in_xen(self) -> bool:
        return self.module is not None and self.module.is_xen
