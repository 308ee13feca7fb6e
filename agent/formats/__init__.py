"""Every output format. A format is a module here with a `write` function, loaded on first use."""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

if TYPE_CHECKING:
    from agent.profile.model import Profile
    from agent.profile.view import View

RECORDING = "unikprof"
GROUPINGS = ("function", "line", "module", "task")


@dataclass(frozen=True)
class Options:
    idle: bool = False
    """Show idle samples, under the root frame `[idle]`."""
    lines: bool = False
    """Give each source line and inlined call a frame of its own."""
    raw_frames: bool = False
    """Keep Lwt's resolution frames apart."""
    # The rest shape the tables of `text` and `json`.
    by: str = "function"
    sort: str = "self"
    limit: int | None = None
    """The number of rows. 0 is all of them, and None the format's own choice."""
    callers: str | None = None
    callees: str | None = None

    def table_view(self, profile: "Profile") -> "View":
        """Tables name every function, so nothing is folded."""
        lines = self.by == "line" or (self.lines and self.by == "function")
        return replace(self, lines=lines, raw_frames=True).view(profile)

    def view(self, profile: "Profile") -> "View":
        from agent.profile.view import build_view

        return build_view(profile, self.idle, self.lines, self.raw_frames)


class Format(NamedTuple):
    name: str
    endings: tuple[str, ...]
    """The usual one first."""
    binary: bool = False

    def write(self, profile: "Profile", stream: BinaryIO, options: Options) -> None:
        importlib.import_module(f"{__name__}.{self.name}").write(profile, stream, options)


FORMATS = {
    entry.name: entry
    for entry in (
        Format("text", (".txt",)),
        Format("json", (".json",)),
        Format("folded", (".folded", ".collapsed")),
        Format("html", (".html", ".htm")),
        Format("svg", (".svg",)),
        Format("perf", (".perf.data", ".data", ".perf"), binary=True),
        Format("pprof", (".pb.gz", ".pprof"), binary=True),
        Format("speedscope", (".speedscope.json", ".speedscope")),
        Format("firefox", (".firefox.json",)),
        Format("bundle", (".tar.gz", ".tgz"), binary=True),
    )
}
ENDINGS = {
    **{name: entry.endings for name, entry in FORMATS.items()},
    # These two are not rendered from a profile.
    RECORDING: (".unikprof",),
    "perfetto": (".perfetto.json",),
}


def format_for(path: Path | str) -> str | None:
    """The format whose ending is the longest that the path has."""
    file = Path(path).name.lower()
    found = [(len(e), name) for name, ends in ENDINGS.items() for e in ends if file.endswith(e)]
    return max(found)[1] if found else None
