"""The formats of an Lwt trace, which has tasks where a profile has stacks."""

from pathlib import Path
from typing import BinaryIO

from agent.base.errors import AgentError
from agent.formats.lwt import perfetto, task_tables
from agent.profile.importers.lwt_trace.tasks import Trace

FORMATS = ("text", "json", "perfetto")
# Its tables together then fit a screen.
_ROWS = 10


def check_format(path: Path, format_name: str) -> None:
    if format_name not in FORMATS:
        raise AgentError(
            f"{path} is an Lwt trace, which has no stacks to show as {format_name}; "
            f"use --format with one of {', '.join(FORMATS)}"
        )


def write(trace: Trace, stream: BinaryIO, format_name: str, limit: int | None = None) -> None:
    """`limit` caps the rows of each table in the text report, as in `Options`."""
    if format_name == "text":
        task_tables.write_text(trace, stream, _ROWS if limit is None else limit)
    elif format_name == "json":
        task_tables.write_json(trace, stream)
    else:
        perfetto.write_trace(trace, stream)
