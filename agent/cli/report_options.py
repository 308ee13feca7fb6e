"""The options and steps that `report` and `diff` share."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from agent.base.errors import AgentError
from agent.base.files import is_stream, replacing
from agent.cli.destination import STANDARD_OUTPUT
from agent.cli.messages import say
from agent.cli.params import Parsed, split_lists, together
from agent.profile.time_range import parse_time

SOURCE = click.Path(exists=True, allow_dash=True, path_type=Path)
_TIME = Parsed("time", parse_time)

shared_options = together(
    click.option(
        "-n", "--limit", type=click.IntRange(0), metavar="N", help="Rows in a table; 0 is all."
    ),
    click.option("--idle", is_flag=True, help="Include idle time, under the frame [idle]."),
    click.option("--raw-frames", is_flag=True, help="Do not fold Lwt's resolution frames."),
    click.option("-v", "--verbose", is_flag=True, help="Give every figure about sampling."),
    click.option(
        "--since", type=_TIME, help="Start at this time: 10s (into the run), 03:00 or '5m ago'."
    ),
    click.option("--until", type=_TIME, help="End at this time, written like --since."),
    click.option(
        "-D",
        "--domain",
        "domains",
        multiple=True,
        metavar="NAME|ID",
        help="Only this domain or process.",
    ),
    click.option(
        "--vcpu",
        "--thread",
        "vcpus",
        multiple=True,
        type=int,
        metavar="N",
        help="Only this vCPU or thread.",
    ),
    click.option(
        "-e",
        "--event",
        "events",
        multiple=True,
        metavar="LIST",
        callback=lambda _, __, lists: split_lists(lists),
        help="Only these events.",
    ),
    click.option(
        "--focus",
        multiple=True,
        metavar="PATTERN",
        help="Keep only stacks with a matching function.",
    ),
    click.option(
        "--ignore", multiple=True, metavar="PATTERN", help="Drop stacks with a matching function."
    ),
)


@contextmanager
def open_output(output: str, sources: Sequence[Path]) -> Iterator[BinaryIO]:
    if output == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = Path(output)
    if path.is_file() and any(source.exists() and path.samefile(source) for source in sources):
        raise AgentError(f"{path} is also an input. Name another file with -o")
    with replacing(path) as stream:
        yield stream
    if not is_stream(path):
        say(f"Wrote {output}")
