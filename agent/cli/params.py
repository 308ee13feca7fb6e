"""Kinds of value, and options, that several commands take."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from agent.base import units
from agent.base.text import printable

Command = Callable[..., Any]
Value = TypeVar("Value")


class Parsed(click.ParamType[Value]):
    """`parse` raises ValueError with words for the user."""

    def __init__(self, name: str, parse: Callable[[str], Value]) -> None:
        self.name = name
        self._parse = parse

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Value:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(printable(str(error)), param, ctx)


DURATION = Parsed("time", units.parse_duration)
FREQUENCY = Parsed("hz", units.parse_frequency)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


def split_lists(lists: Sequence[str]) -> list[str]:
    """For an option that may be repeated, or given names with commas between them."""
    return [name.strip() for listed in lists for name in listed.split(",")]


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """One decorator for several, which the help lists in this order."""

    def add(function: Command) -> Command:
        for option in reversed(options):
            function = option(function)
        return function

    return add


def output_options(
    formats: Sequence[str], default: str | None = None
) -> Callable[[Command], Command]:
    return together(
        click.option(
            "-o",
            "--output",
            metavar="PATH",
            default=default,
            help="The file to write, or - for standard output. Its ending picks the format.",
        ),
        click.option(
            "-f",
            "--format",
            "format_name",
            type=click.Choice(formats),
            metavar="NAME",
            help=f"One of {', '.join(formats)}.",
        ),
    )


await_option = click.option(
    "--await", "awaited", is_flag=True, help="Show who waits for Lwt callbacks, not who woke them."
)
sort_option = click.option(
    "--sort", type=click.Choice(["self", "total"]), default="self", help="The order of rows."
)
seed_option = click.option("--seed", default=0, show_default=True, help="The simulation's seed.")
