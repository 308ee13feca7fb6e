"""The processes that are sampled, with the threads and the code that each has at the moment."""

from collections.abc import Iterator

from agent.targets.process.images import Images
from agent.targets.process.layout import Layout
from agent.targets.process.maps import Mapping, code_mappings
from agent.targets.process.spans import Spans
from agent.targets.process.stack_reader import StackReader
from agent.targets.process.status import family_of, read_state, thread_name, threads_of
from agent.targets.process.updates import ResolvedMapping
from symbolize.address_space import AddressSpace
from symbolize.unwind.memory import Memory


class Member:
    """A process, from its start or an exec up to the next exec."""

    def __init__(
        self, pid: int, name: str, mappings: list[Mapping], images: Images, layout: Layout
    ) -> None:
        self.pid = pid
        self.name = name
        self.mappings = mappings
        self.threads = {pid}
        self.before_exec: Member | None = None
        self.must_scan = False
        """Whether `mappings` have to be read from /proc before the next walk."""
        self.last_reader: StackReader | None = None
        self._images = images
        self._layout = layout
        self._resolved: set[ResolvedMapping] = set()
        self._changed = True

    def add(self, new: Mapping) -> None:
        """It hides whatever it overlaps. Nothing tells us of code that is merely unmapped."""
        met = [old for old in self.mappings if old.start < new.end and new.start < old.end]
        anonymous = not new.inode and not any(old.inode for old in met)
        # A JIT changes the protection of its pages all the time. A loader does when it is done.
        if anonymous and met and met[0].start <= new.start and new.end <= met[0].end:
            self._changed |= self._images.given is not None
            return
        kept = [old for old in self.mappings if old not in met]
        for old in met:
            if old.inode == new.inode or not old.inode:
                kept += _outside(old, new)
        # It may be a program's text, on its way to huge pages.
        self.must_scan |= not anonymous and not new.inode
        self.mappings, self._changed = [*kept, new], True

    def reader(self, thread: int) -> StackReader:
        """Building the table of a new image may take seconds."""
        if self.must_scan or self._changed:
            # The sampled thread may have ended since, and /proc then has nothing under its id.
            known = self.pid, thread, *self.threads
            thread = next((t for t in known if read_state(self.pid, t)[0] not in b"ZX"), thread)
        if self.must_scan:
            self.mappings = code_mappings(thread) or self.mappings
            self.must_scan, self._changed = False, True
        if self._changed or not self.last_reader:
            code = [self._images.resolve(self.pid, thread, each) for each in self.mappings]
            resolved = {mapping for mapping, _ in code}
            if not self.last_reader or resolved != self._resolved:
                space = AddressSpace(Memory(), [module for _, module in code], generated_code=True)
                spans = Spans((m.start, m.end, self._layout.shift_of(m)) for m in sorted(resolved))
                self.last_reader = StackReader(space.walker, spans, space.callback_reader())
            self._resolved, self._changed = resolved, False
        return self.last_reader


class ProcessTree:
    def __init__(self, root: int, agent: int, images: Images) -> None:
        self.root = root
        self._agent = agent
        self.members: dict[int, Member] = {}
        self.layout = Layout()
        self._images = images

    def scan(self) -> None:
        """Learns from /proc what there is now."""
        for pid in {*self.members, *family_of(self.root, self._agent)}:
            if threads := threads_of(pid):
                member = self.add(pid, thread_name(pid) or "", [])
                member.threads, member.must_scan = set(threads), True
            else:
                self.members.pop(pid, None)

    def add(self, pid: int, name: str, mappings: list[Mapping]) -> Member:
        member = self.members[pid] = Member(pid, name, mappings, self._images, self.layout)
        return member

    def remove(self, pid: int, thread: int) -> None:
        if member := self.members.get(pid):
            member.threads.discard(thread)
            if not member.threads:
                del self.members[pid]

    def threads(self) -> list[tuple[Member, int]]:
        return [(member, thread) for member in self.members.values() for thread in member.threads]


def _outside(old: Mapping, new: Mapping) -> Iterator[Mapping]:
    if old.start < new.start:
        yield old._replace(end=new.start)
    if new.end < old.end:
        yield old._replace(start=new.end, offset=old.offset + new.end - old.start)
