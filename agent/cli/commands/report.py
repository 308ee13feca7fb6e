"""`report`: renders recordings in any format, on any machine."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from agent.base.errors import AgentError
from agent.cli.destination import STANDARD_OUTPUT, choose_format
from agent.cli.messages import say
from agent.cli.params import DIRECTORY, FILE, output_options, sort_option
from agent.cli.report_options import (
    SOURCE,
    by_option,
    check_options,
    open_output,
    select,
    shared_options,
)
from agent.formats import FORMATS, GROUPINGS, Options

if TYPE_CHECKING:
    from agent.profile.filters import Filters
    from agent.profile.model import Profile

    Writer = Callable[[Profile, BinaryIO, Options], None]

_FORMAT_NAMES = [*FORMATS, "perfetto"]


@click.command()
@click.argument("sources", metavar="FILE|DIRECTORY...", nargs=-1, required=True, type=SOURCE)
@output_options(_FORMAT_NAMES, STANDARD_OUTPUT)
@by_option(GROUPINGS)
@sort_option
@click.option("--callers", metavar="PATTERN", help="Show who calls these functions.")
@click.option("--callees", metavar="PATTERN", help="Show what these functions call.")
@click.option("--lines", is_flag=True, help="Show source lines and inlined calls.")
@click.option("--memory", is_flag=True, help="Show memory over time, and whether it leaks.")
@click.option("--stalls", is_flag=True, help="List the longest stalls of Lwt's event loop.")
@shared_options
@click.option(
    "--elf", "elf_paths", multiple=True, type=FILE, help="Check this image, and take names from it."
)
@click.option("--symbols", multiple=True, type=FILE, help="Take names from nm output or a map.")
@click.option(
    "--debug-dir", "debug_dirs", multiple=True, type=DIRECTORY, help="Look here for debug files."
)
@click.option("--jitdump", type=FILE, help="Name generated code from this jitdump.")
def command(
    sources: tuple[Path, ...],
    format_name: str | None,
    output: str,
    elf_paths: tuple[Path, ...],
    symbols: tuple[Path, ...],
    debug_dirs: tuple[Path, ...],
    jitdump: Path | None,
    memory: bool,
    stalls: bool,
    **rest: Any,
) -> None:
    """Show recordings as a table or a graph, or export them.

    Without -o, text goes to standard output. Several recordings are merged.
    `-` is standard input, a directory is searched for the daemon's recordings, and a
    mirage-profile trace gives a report on its Lwt tasks.

    \b
      unikprof-agent report web.unikprof
      unikprof-agent report web.unikprof -o web.html
      unikprof-agent report /var/lib/unikprof --domain web --since 03:00 --until 03:30
    """
    from agent.profile.filters import Filters
    from agent.profile.importers.lwt_trace import is_trace
    from agent.profile.inputs import load_paths

    options = Options(**{name: rest.pop(name) for name in Options.__annotations__})
    format_name = choose_format(output, format_name, _FORMAT_NAMES)
    if trace := next(filter(is_trace, sources), None):
        if len(sources) > 1:
            raise AgentError(f"{trace} is an Lwt trace, which cannot be merged. Name it alone")
        names = elf_paths, symbols, debug_dirs, jitdump
        about_stacks = any([*rest.values(), *names, memory, stalls])
        if about_stacks or options != Options(limit=options.limit):
            raise AgentError(
                "options other than -o, --format and --limit do not apply to an Lwt trace"
            )
        _report_trace(trace, format_name, output, options.limit)
        return
    if memory and stalls:
        raise AgentError("--memory and --stalls are two reports. Give one of them")
    if memory:
        _report_memory(sources, Filters(**rest), format_name, output, options)
        return
    if format_name == "perfetto":
        raise AgentError("perfetto is for one Lwt trace. For a recording, try firefox")
    check_options(format_name, options)
    write = _stall_writer(format_name, options) if stalls else FORMATS[format_name].write
    profile, filters = load_paths(sources, Filters(**rest))
    if elf_paths or symbols or debug_dirs:
        from agent.profile.resymbolize import resymbolize

        lines = options.lines or options.by == "line" or format_name == "pprof"
        profile = resymbolize(profile, elf_paths, symbols, debug_dirs, lines)
    if jitdump:
        from agent.profile.importers.jitdump import name_jitted

        profile = name_jitted(profile, jitdump)
    profile = select(profile, filters, options)
    with open_output(output, sources) as stream:
        write(profile, stream, options)
    _print_notes(profile, format_name, options)


def _stall_writer(format_name: str, options: Options) -> "Writer":
    from agent.formats import stalls

    if format_name not in ("text", "json"):
        raise AgentError("--stalls writes text or json. The html page marks stalls without it")
    if options != Options(limit=options.limit, verbose=options.verbose, awaited=options.awaited):
        raise AgentError("options that shape a table of functions do not apply to --stalls")
    return stalls.write_text if format_name == "text" else stalls.write_json


def _print_notes(profile: "Profile", format_name: str, options: Options) -> None:
    from agent.formats.text import why_empty

    if format_name in ("folded", "speedscope", "perf"):
        for note in profile.notes:
            say(f"Note: {note}")
    shown = (context for context, _, _ in profile.by_context() if options.idle or not context.idle)
    if format_name != "text" and not any(shown):
        say(why_empty(profile))


def _report_memory(
    sources: tuple[Path, ...], filters: "Filters", format_name: str, output: str, options: Options
) -> None:
    from agent.formats import json, memory
    from agent.profile.filters import apply_filters
    from agent.profile.inputs import load_paths
    from agent.profile.memory.skim import load_for_memory

    if format_name not in ("text", "json"):
        raise AgentError("--memory writes text or json. The html page draws memory without it")
    if options != Options(limit=options.limit, verbose=options.verbose):
        raise AgentError("options that shape a table of functions do not apply to --memory")
    profile = apply_filters(*load_paths(sources, filters, load_for_memory))
    memory.require_series(profile)
    with open_output(output, sources) as stream:
        if format_name == "json":
            json.dump(
                {"simulated": profile.simulated} | memory.as_json(profile, readings=True), stream
            )
        else:
            memory.write_text(profile, stream, options.limit)


def _report_trace(path: Path, format_name: str, output: str, limit: int | None) -> None:
    from agent.formats import lwt
    from agent.profile.importers.lwt_trace.tasks import load_trace

    lwt.check_format(path, format_name)
    trace = load_trace(path)
    with open_output(output, [path]) as stream:
        lwt.write(trace, stream, format_name, limit)
