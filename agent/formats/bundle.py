"""perf.data and its ELF files in one archive, for perf on another machine."""

import gzip
import tarfile
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import PurePath
from typing import BinaryIO

from agent.base.units import SECOND
from agent.formats.options import Options
from agent.formats.perf.data import PerfData
from agent.formats.perf.elf import Elf
from agent.formats.perf.elf_cache import relative_path, safe_name
from agent.formats.titles import caveats
from agent.profile.model import Profile
from agent.profile.summary import title

_INSTRUCTIONS = """
Run perf in this folder, since perf.data names the files in images/ by relative paths:

    perf report --children --max-stack 4100
    perf annotate
"""


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    files = {}

    def store_elf(elf: Elf) -> PurePath:
        path = "images" / relative_path(elf)
        files[path] = elf.content
        return path

    data = PerfData(profile, options.idle, store_elf)
    readme = "\n".join([title(profile), *caveats(profile), _INSTRUCTIONS])
    files[PurePath("README")] = readme.encode()
    time = profile.started // SECOND
    folder = f"{safe_name(profile.header.name)}-{datetime.fromtimestamp(time, UTC):%Y%m%d-%H%M%S}"
    with gzip.GzipFile("", "wb", 1, stream, time) as archive:
        for path, content in files.items():
            archive.writelines(_member(f"{folder}/{path}", time, len(content), [content]))
        archive.writelines(
            _member(f"{folder}/perf.data", time, data.file_size, data.in_file_mode())
        )
        archive.write(bytes(2 * tarfile.BLOCKSIZE))


def _member(name: str, time: int, size: int, content: Iterable[bytes]) -> Iterable[bytes]:
    """`TarFile` would want all of perf.data in a file first."""
    member = tarfile.TarInfo(name)
    member.size, member.mtime, member.mode = size, time, 0o600
    yield member.tobuf()
    yield from content
    yield bytes(-size % tarfile.BLOCKSIZE)
