"""Messages for the person at the terminal. They go to standard error."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from agent.base.text import printable

if TYPE_CHECKING:
    from agent.targets.xen.recovery import Outcome


def say(message: str, colour: str | None = None) -> None:
    # A closed pipe or a terminal that has hung up must not cost anyone a profile.
    with contextlib.suppress(OSError):
        click.secho(printable(message), err=True, fg=colour)


def warn(message: str) -> None:
    say(f"Warning: {message}", "yellow")


def say_ending(name: str, ending: str) -> None:
    say(f"'{name}' {'was' if ending == 'destroyed' else 'has'} {ending}.")


def say_outcomes(outcomes: Sequence["Outcome"]) -> None:
    for outcome in outcomes:
        (say if outcome.settled else warn)(outcome.message)
