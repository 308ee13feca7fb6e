"""Turns the user's options into something to take a snapshot of."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from agent.base.clock import Clock
from agent.cli.attach import attach
from agent.cli.interrupts import Interrupts
from agent.cli.messages import say
from agent.cli.target_options import TargetOptions
from agent.profile.figures import length_of_time, size
from agent.targets.core.snapshot import CoreSource
from agent.targets.image_options import ImageOptions
from agent.targets.snapshot import Snapshot, SnapshotSource
from symbolize.snapshot import IsReady


@contextmanager
def open_source(target: TargetOptions) -> Iterator[SnapshotSource]:
    """Snapshots can be read only inside the block."""
    with open_source_and_clock(target) as (source, _):
        yield source


@contextmanager
def open_source_and_clock(target: TargetOptions) -> Iterator[tuple[SnapshotSource, Clock]]:
    """A simulated guest runs only while someone sleeps on its clock."""
    if target.core:
        images = ImageOptions(target.elf, target.debug_dirs, target.symbol_files, target.sysroot)
        with closing(CoreSource(target.core, images)) as core:
            yield core, Clock()
        return
    # Never entered, so that Ctrl-C also ends a long analysis.
    with (
        attach(target, Interrupts(False), preserved_too=True) as attached,
        closing(attached.subjects[0].open_source()) as source,
    ):
        yield source, attached.host.runner.clock if attached.host else Clock()


def take(source: SnapshotSource, is_ready: IsReady) -> Snapshot:
    snapshot = source.take(is_ready)
    if snapshot.copied:
        pause, copied = length_of_time(snapshot.pause), size(snapshot.copied)
        say(f"Paused '{snapshot.header.name}' for {pause} to copy {copied}.")
    return snapshot
