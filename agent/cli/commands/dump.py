"""`dump`: every stack, right now or when the guest ended."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

from agent.base.units import MILLISECOND
from agent.cli.target_options import TargetOptions, core_option, with_target

if TYPE_CHECKING:
    from agent.cli.attach import Attached
    from agent.cli.interrupts import Interrupts
    from agent.cli.stack_dump import StackDump


@click.command()
@with_target
@core_option
@click.option("--lines", is_flag=True, help="Add source lines and inlined calls from DWARF.")
def command(target: TargetOptions, lines: bool) -> None:
    """Print every vCPU's stack, for a hung or a dead guest.

    It pauses even an idle guest, once. Of a preserved domain or a core file, it also says why the
    guest ended.
    """
    from agent.cli.attach import attach
    from agent.cli.interrupts import Interrupts
    from agent.cli.snapshots import open_source
    from agent.cli.stack_dump import StackDump

    if target.core:
        with open_source(target) as source:
            dump = StackDump.of_snapshot(source.glance())
        click.echo("\n".join(dump.text(lines)))
        return
    with (
        Interrupts(bool(target.command)) as stop,
        attach(target, stop, every_thread=True, preserved_too=True) as attached,
    ):
        dumps = []
        for subject in attached.take_preserved():
            with closing(subject.open_source()) as source:
                dumps.append(StackDump.of_snapshot(source.glance()))
        dumps += _of_running(attached, stop)
        click.echo("\n\n".join("\n".join(dump.text(lines)) for dump in dumps))


def _of_running(attached: "Attached", stop: "Interrupts") -> list["StackDump"]:
    from agent.cli.stack_dump import StackDump

    # The first tick is at once, and the second would come too late.
    session = attached.timer(frequency=1, duration=MILLISECOND)
    dumps = [StackDump(header) for header in session.headers]
    session.run(dumps, stop)
    session.say_endings()
    return dumps
