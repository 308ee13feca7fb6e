"""Where a run goes: always into a recording, and from there into the format that was asked for."""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Protocol

from agent.errors import AgentError
from agent.files import create_private, fresh_path, is_stream
from agent.formats import FORMATS, Options, format_for
from agent.profile.load import load_profile
from agent.profile.model import Profile
from agent.recording.facts import Header
from agent.recording.recorder import Recorder
from agent.sampling.source import Sink

RECORDING = "unikprof"
_ENDING = f".{RECORDING}"
_STANDARD_OUTPUT = "-"
# These need no single samples, so memory does not grow with the length of the run.
_OWN_FORMATS = (RECORDING, "text", "json", "folded", "svg", "html")


class Writer(Sink, Protocol):
    def finish(self) -> None: ...


class Outputs:
    """The files of one run. Nothing is created before `open`."""

    def __init__(self, output: str | None, format_name: str | None, options: Options) -> None:
        self._output = output
        self._options = options
        self._format = format_name or _format_by_name(output)
        self._recordings: list[BinaryIO | Path] = []
        self._writers: list[Writer] = []
        self._rendering: Path | None = None
        self._spools: list[Path] = []
        self._streamed = False
        self.kept: list[tuple[str, Path]] = []
        """What each file that we leave holds, and its path."""
        self._check()

    @property
    def uses_standard_output(self) -> bool:
        return self._output in (_STANDARD_OUTPUT, "/dev/stdout")

    def reserve_standard_output(self) -> None:
        """If our data goes there, a command that we launch gets standard error in its place."""
        if self.uses_standard_output:
            sys.stdout = os.fdopen(os.dup(1), "w")
            os.dup2(2, 1)

    def open(self, headers: Sequence[Header], files: ExitStack) -> list[list[Writer]]:
        """The writers for each subject. `files` closes what they write to."""
        single_stream = self._output and self._format == RECORDING
        if single_stream and len(headers) > 1:
            raise AgentError("a recording holds one domain. Leave out -o to get one for each")
        writers = [self._open_writers(header, len(headers) == 1, files) for header in headers]
        self._writers = [writer for group in writers for writer in group]
        return writers

    def finish(self) -> Profile:
        """Completes the recordings and renders them. Returns what they hold."""
        for writer in self._writers:
            writer.finish()
        for recording in self._recordings:
            if not isinstance(recording, Path):
                recording.seek(0)
        exported = self._format not in _OWN_FORMATS and not self._streamed
        profile = load_profile(self._recordings, condensed=not exported)
        if self._format != RECORDING and not self._streamed:
            with ExitStack() as files:
                FORMATS[self._format].write(profile, self._open_destination(files), self._options)
        # If the rendering holds only part of the run, the recording is the one whole copy.
        if not any(run.flaw for run in profile.runs):
            for spool in self._spools:
                spool.unlink()
                self.kept.remove((RECORDING, spool))
        return profile

    def _check(self) -> None:
        """Refuses now what would otherwise fail when the run is over."""
        if self._output == "":
            raise AgentError("-o is empty. Name a file")
        if self._output and self._output.endswith(_ENDING) and self._format != RECORDING:
            raise AgentError(f"{_ENDING} is for recordings. Give {self._format} another ending")
        if self._output == _STANDARD_OUTPUT:
            if sys.stdout.isatty() and (self._format == RECORDING or FORMATS[self._format].binary):
                raise AgentError(f"{self._format} is not for a terminal. Pipe it, or name a file")
        elif self._output and Path(self._output).is_dir():
            raise AgentError(f"{self._output} is a folder. Name a file in it")
        elif self._output and not Path(self._output).absolute().parent.is_dir():
            raise AgentError(f"cannot create {self._output}: its folder does not exist")

    def _open_writers(self, header: Header, alone: bool, files: ExitStack) -> list[Writer]:
        if self._output is None:
            return [self._record_by_default(header, files)]
        if self._output != _STANDARD_OUTPUT and not is_stream(Path(self._output)):
            if self._format == RECORDING:
                return [self._record(Path(self._output), header, files, overwrite=True)]
            # Beside the output, where it is found if we are killed before rendering it.
            self._spools.append(fresh_path(Path(self._output).with_suffix(""), _ENDING))
            return [self._record(self._spools[-1], header, files)]
        spool = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._recordings.append(spool)
        writers: list[Writer] = [Recorder(spool, header)]
        redirected_to_file = self.uses_standard_output and sys.stdout.buffer.seekable()
        if self._format == RECORDING:
            writers.append(Recorder(self._open_destination(files), header))
        elif self._format == "perf" and alone and not redirected_to_file:
            from agent.formats.perf.live import PerfPipe

            self._streamed = True
            writers.append(PerfPipe(self._open_destination(files), header, idle=self._options.idle))
        return writers

    def _record_by_default(self, header: Header, files: ExitStack) -> Writer:
        # The name is the guest's, so it may hold anything.
        stem = re.sub(r"[^\w.-]", "_", header.name, flags=re.ASCII).lstrip(".-")[:100] or "profile"
        ending = FORMATS[self._format].endings[0] if self._format != RECORDING else _ENDING
        path = fresh_path(stem, _ENDING, ending)
        self._rendering = self._rendering or path.with_suffix("")
        return self._record(path, header, files)

    def _record(
        self, path: Path, header: Header, files: ExitStack, overwrite: bool = False
    ) -> Writer:
        stream = files.enter_context(create_private(path, overwrite))
        self._recordings.append(path)
        self.kept.append((RECORDING, path))
        return Recorder(stream, header)

    def _open_destination(self, files: ExitStack) -> BinaryIO:
        if self.uses_standard_output:
            files.callback(sys.stdout.buffer.flush)
            return sys.stdout.buffer
        if self._output:
            path = Path(self._output)
        else:
            path = fresh_path(str(self._rendering), FORMATS[self._format].endings[0])
        self.kept.append((self._format, path))
        return files.enter_context(create_private(path, overwrite=bool(self._output)))


def _format_by_name(output: str | None) -> str:
    if not output:
        return "html"
    if output == _STANDARD_OUTPUT or output.endswith(_ENDING) or is_stream(Path(output)):
        return RECORDING
    if format_name := format_for(output):
        return format_name
    endings = ", ".join([_ENDING, *(entry.endings[0] for entry in FORMATS.values())])
    raise AgentError(f"cannot tell the format of {output}. Give --format, or end it in {endings}")
