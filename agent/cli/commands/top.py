"""`top`: the heaviest functions, live."""

import click

from agent.cli.params import DURATION, await_option, sort_option
from agent.cli.target_options import TargetOptions, frequency_option, with_target


@click.command()
@with_target
@frequency_option
@click.option("-d", "--duration", type=DURATION, help="Stop after this long.")
@click.option(
    "--window",
    type=DURATION,
    default="10s",
    show_default=True,
    help="Show this much of the recent past.",
)
@sort_option
@await_option
def command(
    target: TargetOptions, freq: int, duration: int | None, window: int, sort: str, awaited: bool
) -> None:
    """Watch where the CPU time goes, live.

    Press s or t to sort by self or total time, and q to quit. Away from a terminal, it prints a
    table each second.
    """
    if len(target.domains) > 1:
        raise click.UsageError("top shows one domain. Give one --domain.")

    from agent.cli.attach import attach
    from agent.cli.interrupts import Interrupts
    from agent.cli.top_screen import open_screen

    with Interrupts(bool(target.command)) as stop, attach(target, stop, paced=True) as attached:
        session = attached.timer(freq, duration)
        # A command that we launched keeps the keyboard.
        with open_screen(session.headers[0], window, sort, not target.command, awaited) as screen:
            session.run([screen], lambda: screen.wants_to_quit() or stop())
        session.say_endings()
