"""Where a run goes: always into a recording, and from there into the format that was asked for."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO, Protocol, cast

from agent.base.errors import AgentError
from agent.base.files import ProvisionalFile, create_private, fresh_path, is_stream, replacing
from agent.cli.destination import STANDARD_OUTPUT, choose_format, is_standard_output
from agent.cli.messages import warn
from agent.formats import ENDINGS, FORMATS, RECORDING, Options
from agent.profile.await_stacks import with_stacks
from agent.profile.load import load_if_small, load_in_pieces, load_profile, rewind
from agent.profile.model import Profile
from agent.recording.blocks import SUFFIX
from agent.recording.facts import Batch, Header
from agent.recording.recorder import Recorder
from agent.recording.sink import Sink

# These need no single samples, so memory does not grow with the length of the run.
_OWN_FORMATS = (RECORDING, "text", "json", "folded", "svg", "html")


class Writer(Sink, Protocol):
    def finish(self) -> None: ...


class _TeeStream:
    def __init__(self, *streams: BinaryIO) -> None:
        self._streams = streams

    def write(self, data: bytes) -> None:
        for stream in self._streams:
            stream.write(data)

    def flush(self) -> None:
        for stream in self._streams:
            stream.flush()


class _FileRecorder(Recorder):
    """Keeps its file only once sampling has begun, so a run that fails to start changes nothing."""

    def __init__(self, file: ProvisionalFile, header: Header, on_keep: Callable[[], None]) -> None:
        super().__init__(file.stream, header)
        self._file = file
        self._on_keep = on_keep

    def add(self, batch: Batch) -> None:
        super().add(batch)
        # Empty batches also come while the sampler is still starting.
        if batch.samples or batch.tally.duration:
            self._keep()

    def finish(self, lines: bool = True) -> None:
        super().finish(lines)
        self._keep()

    def _keep(self) -> None:
        if not self._file.kept:
            self._file.keep()
            self._on_keep()


class Outputs:
    """The files of one run. Nothing is created before `open`."""

    def __init__(self, output: str | None, format_name: str | None, options: Options) -> None:
        self._output = output
        self._options = options
        self._format = format_name or "html"
        if output is not None:
            self._format = choose_format(output, format_name, [RECORDING, *FORMATS])
        self._recordings: list[BinaryIO | Path] = []
        self._writers: list[Writer] = []
        self._rendering: Path | None = None
        self._spools: list[Path] = []
        self._temporary: list[tuple[str, BinaryIO]] = []
        self._streamed = False
        self.kept: list[tuple[str, Path]] = []
        """What each file that we leave holds, and its path."""

    @property
    def uses_standard_output(self) -> bool:
        return is_standard_output(self._output)

    @property
    def prints_table(self) -> bool:
        """Whether standard output gets all that a summary would say."""
        return self.uses_standard_output and self._format == "text"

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
        rewind(self._recordings)
        exported = self._format not in _OWN_FORMATS and not self._streamed
        # The page shows each function's lines, which condensing loses.
        small = load_if_small(self._recordings) if self._format == "html" else None
        profile = small or load_profile(self._recordings, condensed=not exported)
        profile = with_stacks(profile, self._options.awaited)
        rendered = self._format != RECORDING and not self._streamed
        if rendered:
            self._render(profile)
        # If the rendering lacks anything, the recording is the one whole copy.
        if profile.abridged or any(run.damage for run in profile.runs):
            if rendered:
                self._save_temporary_recordings()
        else:
            for spool in self._spools:
                spool.unlink()
                self.kept.remove((RECORDING, spool))
        return profile

    def _save_temporary_recordings(self) -> None:
        for name, spool in self._temporary:
            path = fresh_path(_safe_stem(name), SUFFIX)
            spool.seek(0)
            try:
                with closing(ProvisionalFile(path, overwrite=False)) as file:
                    shutil.copyfileobj(spool, file.stream)
                    file.stream.flush()
                    file.keep()
                self.kept.append((RECORDING, path))
            except (AgentError, OSError) as error:
                warn(f"the recording could not be kept: {error}")

    def _render(self, profile: Profile) -> None:
        try:
            with ExitStack() as files:
                stream = self._open_destination(files)
                if self._format == "folded" and profile.abridged:
                    from agent.formats.folded import piece_writer

                    rewind(self._recordings)
                    load_in_pieces(self._recordings, piece_writer(profile, stream, self._options))
                else:
                    FORMATS[self._format].write(profile, stream, self._options)
        except AgentError as error:
            saved = ", ".join(str(path) for kind, path in self.kept if kind == RECORDING)
            raise AgentError(f"{error}. The run is saved in {saved}" if saved else error) from error

    def _open_writers(self, header: Header, alone: bool, files: ExitStack) -> list[Writer]:
        if self._output is None:
            return [self._record_by_default(header, files)]
        if self._output != STANDARD_OUTPUT and not is_stream(Path(self._output)):
            if self._format == RECORDING:
                return [self._record(Path(self._output), header, files, overwrite=True)]
            # Beside the output, where it is found if we are killed before rendering it.
            self._spools.append(fresh_path(Path(self._output).with_suffix(""), SUFFIX))
            return [self._record(self._spools[-1], header, files)]
        spool = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._recordings.append(spool)
        self._temporary.append((header.name, spool))
        if self._format == RECORDING:
            # A stream cannot be read back, and the summary needs that.
            both = _TeeStream(spool, self._open_destination(files))
            return [Recorder(cast(BinaryIO, both), header)]
        writers: list[Writer] = [Recorder(spool, header)]
        redirected_to_file = self.uses_standard_output and sys.stdout.buffer.seekable()
        if (
            self._format == "perf"
            and alone
            and not redirected_to_file
            and not self._options.awaited
        ):
            from agent.formats.perf.pipe import PerfPipe

            self._streamed = True
            writers.append(PerfPipe(self._open_destination(files), header, idle=self._options.idle))
        return writers

    def _record_by_default(self, header: Header, files: ExitStack) -> Writer:
        path = fresh_path(_safe_stem(header.name), SUFFIX, ENDINGS[self._format][0])
        self._rendering = self._rendering or path.with_suffix("")
        return self._record(path, header, files)

    def _record(
        self, path: Path, header: Header, files: ExitStack, overwrite: bool = False
    ) -> Writer:
        file = files.enter_context(closing(ProvisionalFile(path, overwrite)))
        self._recordings.append(path)
        return _FileRecorder(file, header, lambda: self.kept.append((RECORDING, path)))

    def _open_destination(self, files: ExitStack) -> BinaryIO:
        if self.uses_standard_output:
            files.callback(sys.stdout.buffer.flush)
            return sys.stdout.buffer
        if self._output:
            path = Path(self._output)
        else:
            path = fresh_path(str(self._rendering), ENDINGS[self._format][0])
        self.kept.append((self._format, path))
        return files.enter_context(replacing(path) if self._output else create_private(path))


def _safe_stem(name: str) -> str:
    """The name is the guest's, so it may hold anything."""
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip(".-")[:100] or "profile"
