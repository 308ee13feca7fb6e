"""`recover`: undoes what killed agents left behind."""

import time

import click

from agent.cli.messages import say, say_outcomes

# A process that was killed a moment ago keeps its claim until the kernel has torn it down.
_DYING_SECONDS = 0.5


@click.command()
def command() -> None:
    """Release what a killed agent left paused or counting.

    This is needed only when both of an agent's processes were killed at once, and every start
    does it too. It leaves live agents alone, and never undoes a pause that may be yours: then it
    says what to run, and exits with 1.
    """
    from agent.targets.xen.host import open_host
    from agent.targets.xen.recovery import recover

    host = open_host()
    if host.runner.claims.count():
        time.sleep(_DYING_SECONDS)
    outcomes = recover(host)
    say_outcomes(outcomes)
    if not outcomes:
        say("Nothing needed to be recovered.")
    if not all(outcome.settled for outcome in outcomes):
        raise click.exceptions.Exit(1)
