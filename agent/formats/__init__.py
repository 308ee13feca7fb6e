"""Every output format. A format is a module here with a `write` function, loaded on first use."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from agent.formats.options import GROUPINGS, Options

if TYPE_CHECKING:
    from agent.profile.model import Profile

__all__ = ["ENDINGS", "FORMATS", "GROUPINGS", "RECORDING", "Options", "format_for"]

RECORDING = "unikprof"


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
