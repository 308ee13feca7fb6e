"""`doctor`: what works on this host."""

import click

from agent.base.text import printable
from agent.cli.target_options import simulate_option

_MARKS = {True: ("ok  ", "green"), False: ("FAIL", "red"), None: ("--  ", "yellow")}


@click.command()
@simulate_option
@click.option(
    "--counters", is_flag=True, help="Also try the hardware counters on a guest, for a moment."
)
def command(simulate: bool, counters: bool) -> None:
    """Say what works on this host, and how to fix the rest.

    Exits with 1 if Xen guests cannot be sampled here.
    """
    from agent.cli.doctor.host import examine

    failed = False
    for check in examine(simulate, counters):
        mark, colour = _MARKS[check.ok]
        click.secho(mark, fg=colour, nl=False)
        click.echo(f"  {printable(check.subject)}: {printable(check.finding)}")
        if check.advice:
            click.echo(f"      {printable(check.advice)}")
        failed |= check.ok is False
    if failed:
        raise click.exceptions.Exit(1)
