"""`report`: renders recordings in any format, on any machine."""

from pathlib import Path
from typing import Any

import click

from agent.cli.messages import say
from agent.cli.reading import SOURCE, choose_format, open_output, selection_from, shared_options
from agent.errors import AgentError
from agent.formats import FORMATS, GROUPINGS, Options

_FORMAT_NAMES = [*FORMATS, "perfetto"]
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("sources", metavar="FILE|DIRECTORY...", nargs=-1, required=True, type=SOURCE)
@click.option(
    "-f",
    "--format",
    "format_name",
    type=click.Choice(_FORMAT_NAMES),
    metavar="NAME",
    help=f"One of {', '.join(_FORMAT_NAMES)}. The default is text.",
)
@click.option("--by", type=click.Choice(GROUPINGS), default="function", help="What a row is.")
@click.option(
    "--sort", type=click.Choice(["self", "total"]), default="self", help="The order of rows."
)
@click.option("--callers", metavar="PATTERN", help="Show who calls these functions.")
@click.option("--callees", metavar="PATTERN", help="Show what these functions call.")
@click.option("--lines", is_flag=True, help="Show source lines and inlined calls.")
@shared_options
@click.option(
    "--elf", "elves", multiple=True, type=_FILE, help="Check this image, and take names from it."
)
@click.option("--symbols", multiple=True, type=_FILE, help="Take names from nm output or a map.")
@click.option(
    "--debug-dir", "debug_dirs", multiple=True, type=_DIRECTORY, help="Look here for debug files."
)
@click.option("--jitdump", type=_FILE, help="Name generated code from this jitdump.")
def command(
    sources: tuple[Path, ...],
    format_name: str | None,
    output: str | None,
    elves: tuple[Path, ...],
    symbols: tuple[Path, ...],
    debug_dirs: tuple[Path, ...],
    jitdump: Path | None,
    **rest: Any,
) -> None:
    """Show recordings as a table or a flame graph, or export them.

    Several are merged. `-` is standard input, a directory is searched for the daemon's
    recordings, and a mirage-profile trace gives a report on its Lwt tasks.

    \b
      unikprof-agent report web.unikprof
      unikprof-agent report web.unikprof -o web.html
      unikprof-agent report /var/lib/unikprof --domain web --since 03:00 --until 03:30
    """
    from agent.profile.archive import load_paths
    from agent.profile.selection import select

    options = Options(**{name: rest.pop(name) for name in Options.__annotations__})
    format_name = choose_format(format_name, output, _FORMAT_NAMES)
    if _report_trace(sources, format_name, output, options, filtered=any(rest.values())):
        return
    _check_tables(format_name, options)
    profile, selection = load_paths(sources, selection_from(**rest))
    if elves or symbols or debug_dirs:
        from agent.profile.images import name_anew

        lines = options.lines or options.by == "line" or format_name == "pprof"
        profile = name_anew(profile, elves, symbols, debug_dirs, lines)
    if jitdump:
        from agent.importers.jitdump import name_jitted

        profile = name_jitted(profile, jitdump)
    profile = select(profile, selection)
    with open_output(output, sources, FORMATS[format_name].binary) as stream:
        FORMATS[format_name].write(profile, stream, options)
    if format_name in ("folded", "speedscope", "perf"):
        # These formats have no room for them.
        for note in profile.notes:
            say(f"Note: {note}")


def _report_trace(
    sources: tuple[Path, ...],
    format_name: str,
    output: str | None,
    options: Options,
    filtered: bool,
) -> bool:
    """True if the source was an Lwt trace, which is now reported."""
    from agent.importers import lwt_trace

    if len(sources) == 1 and sources[0].is_file() and lwt_trace.is_trace(sources[0]):
        if filtered:
            raise AgentError("filters such as --since and --focus do not apply to an Lwt trace")
        # Before the output is opened, so that a refusal leaves an existing file alone.
        trace = lwt_trace.load(sources[0], format_name)
        with open_output(output, sources, binary=False) as stream:
            lwt_trace.write(trace, stream, format_name, options.limit)
        return True
    if format_name == "perfetto":
        raise AgentError("perfetto is for one Lwt trace. For a recording, try firefox")
    return False


def _check_tables(format_name: str, options: Options) -> None:
    calls = options.callers is not None or options.callees is not None
    if format_name not in ("text", "json") and (calls or options.by != "function"):
        raise AgentError(
            f"--by, --callers and --callees shape text and json, and not {format_name}. "
            "Try --lines or --focus"
        )
