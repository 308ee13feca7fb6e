"""Reports on the Lwt traces that mirage-profile writes."""

from pathlib import Path
from typing import BinaryIO

from agent.base.errors import AgentError
from agent.formats import perfetto
from agent.profile.importers.lwt_trace import tables
from agent.profile.importers.lwt_trace.packets import MAGIC, read_ring
from agent.profile.importers.lwt_trace.tasks import Trace, replay

FORMATS = ("text", "json", "perfetto")


def is_trace(path: Path) -> bool:
    # Looking into a pipe would take bytes away from whoever reads it next.
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def load(path: Path, format_name: str) -> Trace:
    """Refuses a trace that `write` could not show in this format."""
    if format_name not in FORMATS:
        raise AgentError(
            f"{path} is an Lwt trace, which has no stacks to show as {format_name}; "
            f"use --format with one of {', '.join(FORMATS)}"
        )
    return replay(read_ring(path))


def write(trace: Trace, stream: BinaryIO, format_name: str, limit: int | None = None) -> None:
    """`limit` caps the rows of each table in the text report, as in `Options`."""
    if format_name == "text":
        # Every task is listed, unless that would scroll the summary off a terminal.
        tables.write_text(trace, stream, limit if stream.isatty() else limit or 0)
    elif format_name == "json":
        tables.write_json(trace, stream)
    else:
        perfetto.write_trace(trace, stream)
