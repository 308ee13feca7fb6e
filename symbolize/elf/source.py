"""The bytes of a file that may be compressed, hostile, or rewritten while we use it."""

import io
import os
import stat
import weakref
import zlib
from pathlib import Path

from symbolize.errors import ImageError
from symbolize.files import read_at

MAX_FILE_SIZE = 4 << 30
MAX_INFLATED_SIZE = 256 << 20
_GZIP, _XZ = b"\x1f\x8b", b"\xfd7zXZ\0"


class ByteSource:
    """A file's content. `read` gives it as it was when opened, or raises."""

    def __init__(self, path: Path, size: int) -> None:
        self.path = path
        self.size = size

    def read(self, offset: int, size: int, what: str) -> bytes:
        if size == 0:
            return b""
        if offset + size > self.size:
            raise ImageError(
                f"{self.path} is cut short or damaged: its {what} would end at byte "
                f"{offset + size} of {self.size}; copy or build it again"
            )
        return self._fetch(offset, size)

    def _fetch(self, offset: int, size: int) -> bytes:
        raise NotImplementedError


class BufferSource(ByteSource):
    def __init__(self, path: Path, content: bytes) -> None:
        super().__init__(path, len(content))
        self._content = content

    def _fetch(self, offset: int, size: int) -> bytes:
        return self._content[offset : offset + size]


class FileSource(ByteSource):
    """Holds the file open, so deleting or replacing it is harmless; writing into it is noticed."""

    def __init__(self, path: Path, max_size: int = MAX_FILE_SIZE) -> None:
        self._descriptor = _open_regular(path)
        weakref.finalize(self, os.close, self._descriptor)
        self._opened = os.fstat(self._descriptor)
        super().__init__(path, self._opened.st_size)
        if self.size > max_size:
            raise ImageError(f"{path} is larger than the limit of {max_size >> 30} GiB")

    def _fetch(self, offset: int, size: int) -> bytes:
        try:
            content = read_at(self._descriptor, offset, size)
            now = os.fstat(self._descriptor)
        except OSError as error:
            raise ImageError(f"cannot read {self.path}: {error.strerror}") from error
        if (now.st_size, now.st_mtime_ns) != (self.size, self._opened.st_mtime_ns):
            raise ImageError(f"{self.path} was rewritten while in use; use a copy of it")
        if len(content) != size:
            raise ImageError(
                f"{self.path} ends at byte {offset + len(content)}, though its size is given as "
                f"{self.size}; use a copy of it"
            )
        return content


def _open_regular(path: Path) -> int:
    """Looks before it opens: a link beside an image may lead to a device such as /dev/watchdog,
    which acts on being opened."""
    place = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISREG(os.fstat(place).st_mode):
            raise ImageError(f"{path} is not a regular file; name the file itself")
        return os.open(f"/proc/self/fd/{place}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(place)


def open_source(path: Path, in_proc: bool = False) -> ByteSource:
    """Opens a plain, gzip or xz file. Set `in_proc` only for a path that the user gave, since some
    files in /proc never end."""
    try:
        source: ByteSource = FileSource(path)
        if in_proc and not source.size:
            # A file in /proc, such as kallsyms, has no size and can only be read to its end.
            with path.open("rb") as stream:
                source = BufferSource(path, stream.read(MAX_INFLATED_SIZE))
    except OSError as error:
        raise ImageError(f"cannot open {path}: {error.strerror}") from error
    return unpacked(source)


def unpacked(source: ByteSource) -> ByteSource:
    magic = source.read(0, min(source.size, len(_XZ)), "header")
    if magic.startswith((_GZIP, _XZ)):
        return BufferSource(source.path, _inflate(source, magic))
    return source


def _inflate(source: ByteSource, magic: bytes) -> bytes:
    import gzip
    import lzma

    too_large = ImageError(
        f"{source.path} unpacks to more than {MAX_INFLATED_SIZE >> 20} MiB; unpack it yourself"
    )
    if source.size > MAX_INFLATED_SIZE:
        raise too_large
    packed = io.BytesIO(source.read(0, source.size, "content"))
    unpack = lzma.LZMAFile if magic == _XZ else gzip.open
    content = io.BytesIO()
    try:
        with unpack(packed) as stream:
            while chunk := stream.read(1 << 20):
                if content.tell() + len(chunk) > MAX_INFLATED_SIZE:
                    raise too_large
                content.write(chunk)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ImageError(f"cannot unpack {source.path}: {error}; copy it again") from error
    except MemoryError:
        # An xz header can ask for a dictionary of 4 GiB.
        raise ImageError(
            f"cannot unpack {source.path}: out of memory; unpack it yourself"
        ) from None
    return content.getvalue()
