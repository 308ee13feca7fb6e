"""`recover`: undoes what killed agents left behind."""

import time

import click

from agent.cli.messages import say, warn

# A process that was killed a moment ago keeps its claim until the kernel has torn it down.
_DYING_SECONDS = 0.5


@click.command()
def command() -> None:
    """Release what a killed agent left paused or counting.

    This is needed only when both of an agent's processes were killed at once, and every start
    does it too. It leaves live agents alone, and never undoes a pause that may be yours: then it
    says what to run, and exits with 1.
    """
    from agent.recovery import recover
    from agent.supervise import claims
    from agent.targets.xen.host import open_xen

    xen = open_xen()
    if claims.count():
        time.sleep(_DYING_SECONDS)
    outcomes = recover(xen)
    for outcome in outcomes:
        (say if outcome.settled else warn)(outcome.message)
    if not outcomes:
        say("Nothing needed to be recovered.")
    if not all(outcome.settled for outcome in outcomes):
        raise click.exceptions.Exit(1)
