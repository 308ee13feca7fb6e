"""The options and steps that `report` and `diff` share."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from agent.base.errors import AgentError
from agent.base.files import is_stream, replacing
from agent.cli.destination import STANDARD_OUTPUT
from agent.cli.messages import say
from agent.cli.params import Parsed, await_option, split_lists, together
from agent.formats import Options
from agent.profile.time_range import parse_time

if TYPE_CHECKING:
    from agent.profile.filters import Filters
    from agent.profile.model import Profile

SOURCE = click.Path(exists=True, allow_dash=True, path_type=Path)
_TIME = Parsed("time", parse_time)

shared_options = together(
    click.option(
        "-n", "--limit", type=click.IntRange(0), metavar="N", help="Rows in a table; 0 is all."
    ),
    click.option("--idle", is_flag=True, help="Include idle time, under the frame [idle]."),
    await_option,
    click.option(
        "--raw-frames", is_flag=True, help="Show the runtime's glue and all of Lwt's frames."
    ),
    click.option(
        "-c",
        "--charge-callers",
        is_flag=True,
        help="Count C, Stdlib and Lwt as the OCaml function that called them.",
    ),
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


def by_option(groupings: Sequence[str]) -> Any:
    choice = click.Choice(groupings)
    return click.option("--by", type=choice, default="function", help="What each row stands for.")


def check_options(format_name: str, options: Options) -> None:
    """Refuses what would otherwise have no effect."""
    calls = options.callers is not None or options.callees is not None
    if format_name not in ("text", "json") and (calls or options.by != "function"):
        raise AgentError(
            f"--by, --callers and --callees shape text and json, and not {format_name}. "
            "Try --lines or --focus"
        )
    if options.charge_callers and format_name in ("perf", "bundle", "pprof"):
        raise AgentError(f"{format_name} gets every frame, so --charge-callers does not apply")
    if options.awaited and options.by == "task":
        raise AgentError("--by task goes by physical stacks. With --await, try --sort total")
    if options.charge_callers and options.by == "task":
        raise AgentError("a task's total already has all that it calls. Leave out --charge-callers")


def select(profile: "Profile", filters: "Filters", options: Options) -> "Profile":
    """The samples and the kind of stack that were asked for."""
    from agent.profile.await_stacks import require_await_stacks
    from agent.profile.filters import apply_filters

    return apply_filters(require_await_stacks(profile) if options.awaited else profile, filters)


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
