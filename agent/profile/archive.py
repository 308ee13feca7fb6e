"""Loads what a user named: files, standard input, and directories of the daemon's windows."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from agent.errors import AgentError
from agent.profile.figures import counted, date
from agent.profile.load import load_profile
from agent.profile.model import Profile
from agent.profile.moments import Moment, resolve_range
from agent.profile.selection import Selection
from agent.profile.shortlist import shortlist
from agent.recording.blocks import SUFFIX
from agent.recording.survey import Outline, outline


def load_paths(paths: Sequence[Path], selection: Selection) -> tuple[Profile, Selection]:
    """Also gives the selection to apply, with its times fixed as they were for choosing files."""
    sources: list[Path | BinaryIO] = []
    found: list[str] = []
    directories = []
    for path in dict.fromkeys(paths):
        if str(path) == "-":
            sources.append(sys.stdin.buffer)
        elif path.is_dir():
            directories.append(str(path))
            found += _recordings_below(path)
        else:
            sources.append(path)
    windows = {file: outline(file) for file in shortlist(found, selection)}
    readable = {file: window for file, window in windows.items() if window}
    if directories and not readable:
        raise AgentError(f"there is no {SUFFIX} recording below {', '.join(directories)}")
    if readable:
        chosen, selection = _choose(readable, selection)
        sources += [path for path in chosen if path not in sources]
    profile = load_profile(sources)
    if unreadable := [file for file in windows if file not in readable]:
        note = f"Skipped {counted(len(unreadable), 'file')} with no header, such as {unreadable[0]}"
        for run in profile.runs:
            run.facts.append(("note", note))
    return profile, selection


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


def _choose(windows: dict[str, Outline], selection: Selection) -> tuple[list[Path], Selection]:
    wanted = {file: w for file, w in windows.items() if selection.wants(w.name, w.id)}
    if not wanted:
        raise selection.no_such_domain(sorted(window.name for window in windows.values()))
    first = min(window.started for window in wanted.values())
    last = max(window.ended or window.started for window in wanted.values())
    start, end = resolve_range(selection.since, selection.until, first, last)
    chosen = [
        (window.started, file)
        for file, window in wanted.items()
        if window.started < end and (window.ended is None or window.ended >= start)
    ]
    if not chosen:
        raise AgentError(
            f"nothing was recorded in that range of time. "
            f"The recordings reach from {date(first)} to {date(last)}"
        )
    if selection.since or selection.until:
        selection = replace(selection, since=Moment(start), until=Moment(end))
    return [Path(file) for _, file in sorted(chosen)], selection
