"""perf.data, with generated ELF files that hold our names."""

from typing import BinaryIO

from agent.formats.options import Options
from agent.formats.perf.data import PerfData
from agent.formats.perf.elf_cache import ElfCache
from agent.profile.model import Profile


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    """perf reads only pipe mode from a pipe, but can do more with file mode."""
    data = PerfData(profile, options.idle, ElfCache().store)
    stream.writelines(data.in_file_mode() if stream.seekable() else data.in_pipe_mode())
