"""`dump`: every stack, right now."""

import click

from agent.base.units import MILLISECOND
from agent.cli.target_options import TargetOptions, with_target


@click.command()
@with_target
@click.option("--lines", is_flag=True, help="Add source lines and inlined calls from DWARF.")
def command(target: TargetOptions, lines: bool) -> None:
    """Print every vCPU's stack now, for a guest that hangs.

    Unlike the other commands it pauses an idle guest too, once.
    """
    from agent.cli.attach import attach
    from agent.cli.interrupts import Interrupts
    from agent.cli.stack_dump import StackDump

    with (
        Interrupts(bool(target.command)) as stop,
        attach(target, stop, every_thread=True) as attached,
    ):
        # The first tick is at once, and the second would come too late.
        session = attached.timer(frequency=1, duration=MILLISECOND)
        dumps = [StackDump(header) for header in session.headers]
        session.run(dumps, stop)
        session.say_endings()
        click.echo("\n\n".join("\n".join(dump.text(lines)) for dump in dumps))
