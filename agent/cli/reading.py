"""The options and steps that `report` and `diff` share."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from agent.cli.messages import say
from agent.errors import AgentError
from agent.files import create_private, is_stream
from agent.text import printable

if TYPE_CHECKING:
    from agent.profile.selection import Selection

SOURCE = click.Path(exists=True, allow_dash=True, path_type=Path)

_SHARED = [
    click.option(
        "-o", "--output", metavar="PATH", help="Where to write. Its ending picks the format."
    ),
    click.option(
        "-n", "--limit", type=click.IntRange(0), metavar="N", help="Rows in a table; 0 is all."
    ),
    click.option("--idle", is_flag=True, help="Include idle time, under the frame [idle]."),
    click.option("--raw-frames", is_flag=True, help="Do not fold Lwt's resolution frames."),
    click.option("--since", metavar="TIME", help="Such as 10s (into the run), 03:00 or '5m ago'."),
    click.option("--until", metavar="TIME", help="The end of the range, written like --since."),
    click.option(
        "--domain", "domains", multiple=True, metavar="NAME|ID", help="Only this domain or process."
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
    click.option("-e", "--event", "events", multiple=True, metavar="NAME", help="Only this event."),
    click.option(
        "--focus", multiple=True, metavar="PATTERN", help="Only stacks with such a function."
    ),
    click.option(
        "--ignore", multiple=True, metavar="PATTERN", help="No stacks with such a function."
    ),
]


def shared_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SHARED):
        function = option(function)
    return function


def selection_from(since: str | None, until: str | None, **filters: Any) -> "Selection":
    from agent.profile.moments import parse_moment
    from agent.profile.selection import Selection

    try:
        start, end = (None if text is None else parse_moment(text) for text in (since, until))
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from error
    return Selection(start, end, **filters)


def choose_format(asked: str | None, output: str | None, known: Sequence[str]) -> str:
    from agent.formats import format_for

    if asked or output is None or output == "-" or is_stream(Path(output)):
        return asked or "text"
    found = "perfetto" if output.endswith(".perfetto.json") else format_for(output)
    if found is None or found not in known:
        raise AgentError(
            f"the ending of {output} names no format of this command. "
            f"Add --format with one of: {', '.join(known)}"
        )
    return found


@contextmanager
def open_output(output: str | None, sources: Sequence[Path], binary: bool) -> Iterator[BinaryIO]:
    if output is None or output == "-":
        if binary and sys.stdout.isatty():
            raise AgentError("that format is not text. Name a file with -o, or use a pipe")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = Path(output)
    if path.is_file() and any(source.exists() and path.samefile(source) for source in sources):
        raise AgentError(f"{path} is also an input. Name another file with -o")
    with create_private(path, overwrite=True) as stream:
        yield stream
    if not is_stream(path):
        say(f"Wrote {output}")
