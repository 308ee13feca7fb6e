"""Loads what a user named: files, standard input, and directories of the daemon's windows."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from agent.base.errors import AgentError
from agent.profile.figures import counted, date
from agent.profile.filters import Filters
from agent.profile.load import load_profile
from agent.profile.model import Profile
from agent.profile.time_range import TimeSpec, resolve_range
from agent.profile.window_pruning import prune_windows
from agent.recording.blocks import SUFFIX
from agent.recording.outline import Outline, outlines

_STANDARD_INPUT = Path("-")


def load_paths(
    paths: Sequence[Path],
    filters: Filters,
    load: Callable[[Sequence[Path | BinaryIO]], Profile] = load_profile,
) -> tuple[Profile, Filters]:
    """Also returns the filters, with their times resolved as they were for choosing files."""
    directories = [path for path in paths if path.is_dir() and path != _STANDARD_INPUT]
    named = [path for path in paths if path not in directories]
    unreadable: list[str] = []
    if directories:
        found = [file for directory in directories for file in _recordings_below(directory)]
        # Named files also decide which domains exist, and when the recordings start.
        named_files = [str(path) for path in named if path.is_file()]
        contents = {file: outlines(file) for file in prune_windows([*found, *named_files], filters)}
        readable = {file: parts for file, parts in contents.items() if parts}
        if readable.keys().isdisjoint(found):
            places = ", ".join(map(str, directories))
            raise AgentError(f"there is no {SUFFIX} recording below {places}")
        unreadable = [file for file in contents if file not in readable]
        chosen, filters = _choose(readable, filters)
        named += chosen
    # A file that is reached in two ways, as through a link named `latest`, counts once.
    distinct = {os.path.realpath(path): path for path in named}.values()
    sources = [sys.stdin.buffer if path == _STANDARD_INPUT else path for path in distinct]
    profile = load(sources)
    if unreadable:
        note = f"Skipped {counted(len(unreadable), 'file')} with no header, such as {unreadable[0]}"
        for run in profile.runs:
            run.facts.append(("note", note))
    return replace(profile, source=", ".join(map(str, paths))), filters


def _recordings_below(directory: Path) -> list[str]:
    files, pending = [], [str(directory)]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.name.endswith(SUFFIX) and entry.is_file():
                    files.append(entry.path)
    return files


def _choose(files: dict[str, list[Outline]], filters: Filters) -> tuple[list[Path], Filters]:
    """A file is read if any of the recordings in it is wanted."""
    parts = [(file, part) for file, content in files.items() for part in content]
    wanted = [(file, part) for file, part in parts if filters.wants(part.name, part.id)]
    if not wanted:
        raise filters.no_such_domain(sorted(part.name for _, part in parts))
    first = min(part.started for _, part in wanted)
    last = max(part.ended or part.started for _, part in wanted)
    start, end = resolve_range(filters.since, filters.until, first, last)
    chosen = [
        (part.started, file)
        for file, part in wanted
        if part.started < end and (part.ended is None or part.ended >= start)
    ]
    if not chosen:
        raise AgentError(
            f"nothing was recorded in that range of time. "
            f"The recordings reach from {date(first)} to {date(last)}"
        )
    if filters.since or filters.until:
        filters = replace(filters, since=TimeSpec(start), until=TimeSpec(end))
    return [Path(file) for _, file in sorted(chosen)], filters
