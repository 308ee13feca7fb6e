"""Takes one snapshot or a series of them, groups their tasks and writes the outputs."""

import random
from contextlib import ExitStack, closing

from agent.base.clock import Clock
from agent.base.errors import AgentError
from agent.base.units import MILLISECOND
from agent.capture.heap import ocaml_program
from agent.capture.tasks import TaskGroups
from agent.cli.interrupts import Interrupts
from agent.cli.messages import warn
from agent.cli.outputs import Outputs
from agent.cli.recording_run import summarise
from agent.cli.snapshots import open_source_and_clock, take
from agent.cli.status import ProgressLine
from agent.cli.target_options import TargetOptions
from agent.recording.sink import Tee
from agent.targets.snapshot import SnapshotSource
from hypercall.errors import XenError
from symbolize.errors import ImageError
from symbolize.ocaml.heap.analysis import outside_collection
from symbolize.snapshot import IsReady

_MOST_PAUSED = 0.05
_POLL = 100 * MILLISECOND
_GROUPS_SHOWN = 25


def run_tasks(target: TargetOptions, outputs: Outputs, duration: int | None, interval: int) -> None:
    with open_source_and_clock(target) as (source, clock):
        # What cannot be read is refused before it is paused.
        glance = source.glance()
        is_ready = outside_collection(ocaml_program(glance).runtime)
        groups = TaskGroups(glance, repeated=duration is not None)
        if duration is None:
            snapshot = take(source, is_ready)
            with closing(ProgressLine("Following the heap")) as progress:
                groups.add(snapshot, progress.show)
        elif glance.ending:
            raise AgentError(f"'{glance.header.name}' has {glance.ending}. Leave out --duration")
        else:
            _repeat(source, clock, is_ready, groups, duration, interval)
    with ExitStack() as files:
        (writers,) = outputs.open([groups.header()], files)
        groups.record(Tee(*writers))
        profile = outputs.finish()
    summarise(profile, outputs, idle=False, shares_terminal=False, rows=_GROUPS_SHOWN)


def _repeat(
    source: SnapshotSource,
    clock: Clock,
    is_ready: IsReady,
    groups: TaskGroups,
    duration: int,
    interval: int,
) -> None:
    """Ctrl-C or the target's end stops it, and what it has by then is kept."""
    chance = random.Random(0)
    now = started = clock.now()
    with Interrupts() as stopping, closing(ProgressLine("Taking snapshots")) as progress:
        while now < started + duration and not stopping():
            try:
                snapshot = source.take(is_ready)
                groups.add(snapshot, lambda _: None)
            except (AgentError, ImageError, XenError) as error:
                if not groups.snapshots:
                    raise
                warn(f"the snapshots ended early: {error}")
                return
            # Uneven gaps cannot fall into step with the guest's timers.
            due = min(now + int(interval * chance.uniform(0.75, 1.25)), started + duration)
            due = max(due, now + int(snapshot.pause / _MOST_PAUSED))
            del snapshot
            while clock.now() < due and not stopping():
                progress.show(min((clock.now() - started) / duration, 1))
                clock.sleep_until(min(due, clock.now() + _POLL))
            before, now = now, clock.now()
            groups.pass_time(now - before)
