"""`dump`: every stack, right now."""

import click

from agent.base.units import MILLISECOND
from agent.cli.selection import Selection, with_selection


@click.command()
@with_selection
@click.option("--lines", is_flag=True, help="Add source lines and inlined calls from DWARF.")
def command(selection: Selection, lines: bool) -> None:
    """Print every vCPU's stack now, for a guest that hangs.

    Unlike the other commands it pauses an idle guest too, once.
    """
    from agent.cli.attach import attach
    from agent.cli.interrupts import Interrupts
    from agent.cli.messages import say_endings
    from agent.cli.stack_dump import StackDump

    with (
        Interrupts(bool(selection.command)) as stop,
        attach(selection, stop, every_thread=True) as attached,
    ):
        # The first tick is at once, and the second would come too late.
        source = attached.timer(frequency=1, duration=MILLISECOND)
        dumps = [StackDump(header) for header in source.headers]
        say_endings(source.headers, source.run(dumps, stop))
        click.echo("\n\n".join("\n".join(dump.text(lines)) for dump in dumps))
