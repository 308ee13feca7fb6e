"""`top`: the heaviest functions, live."""

import click

from agent.cli.params import DURATION, sort_option
from agent.cli.selection import Selection, frequency_option, with_selection


@click.command()
@with_selection
@frequency_option
@click.option("-d", "--duration", type=DURATION, help="Stop after this long.")
@click.option(
    "--window", type=DURATION, default="10s", show_default=True, help="The time that shares cover."
)
@sort_option
def command(selection: Selection, freq: int, duration: int | None, window: int, sort: str) -> None:
    """Watch where the CPU time goes, live.

    Press s or t to sort by self or total time, and q to quit. Away from a terminal, it prints a
    table each second.
    """
    if len(selection.domains) > 1:
        raise click.UsageError("top shows one domain. Give one --domain.")

    from agent.cli.attach import attach
    from agent.cli.interrupts import Interrupts
    from agent.cli.messages import say_endings
    from agent.cli.top_screen import open_screen

    with Interrupts(bool(selection.command)) as stop, attach(selection, stop) as attached:
        source = attached.timer(freq, duration, live=True)
        # A command that we launched keeps the keyboard.
        with open_screen(source.headers[0], window, sort, not selection.command) as screen:
            endings = source.run([screen], lambda: screen.wants_to_quit() or stop())
        say_endings(source.headers, endings)
