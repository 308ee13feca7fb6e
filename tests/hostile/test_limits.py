"""Files past each limit in docs/troubleshooting.md, under a cap on memory and CPU time."""

import gzip
import io
import lzma
import resource
import struct
import subprocess
import sys
import zlib

import pytest
import zstandard

from agent.profile.importers.lwt_trace import MAGIC as TRACE_MAGIC
from agent.recording import blocks
from agent.recording.blocks import BlockKind
from tests import guests
from tests.agent.profile.importers import jitdumps
from tests.agent.recordings import make_recording

pytestmark = pytest.mark.slow

MIB, GIB = 1 << 20, 1 << 30
_MEMORY, _CPU_SECONDS = 700 * MIB, 10
_GOOD = make_recording(["main;work"])


def _cap():
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))


def _image(offset, layout, value):
    image = bytearray(guests.build("c-split").read_bytes())
    struct.pack_into(layout, image, offset, value)
    return image


def _xz_with_a_huge_dictionary():
    packed = bytearray(lzma.compress(b"x", preset=0))
    packed[16] = 40  # 4 GiB
    packed[20:24] = struct.pack("<I", zlib.crc32(packed[12:20]))
    return packed


def _recording_with(payload, codec=1, length=None):
    """A good header, and then this block."""
    stream = io.BytesIO(_GOOD)
    blocks.read_start(stream, "")
    blocks.read_block(stream)
    body = struct.pack("<IBB", length or len(payload), BlockKind.FILES, codec) + payload
    return _GOOD[: stream.tell()] + struct.pack("<I", zlib.crc32(body)) + body


def _zstd_bomb(mebibytes, window_log=17):
    tuning = zstandard.ZstdCompressionParameters.from_level(1, window_log=window_log)
    packer = zstandard.ZstdCompressor(compression_params=tuning).compressobj()
    return b"".join(packer.compress(bytes(MIB)) for _ in range(mebibytes)) + packer.flush()


# The option, the file's start, its size if it goes on as a hole, and what the refusal must say.
CASES = {
    "huge image": ("--elf", lambda: b"\x7fELF", 5 * GIB, "limit of 4 GiB"),
    "many segments": ("--elf", lambda: _image(56, "<H", 65535), 0, "the limit is 256"),
    "many sections": ("--elf", lambda: _image(60, "<H", 65535), 0, "cut short or damaged"),
    "gzip bomb": ("--elf", lambda: gzip.compress(bytes(MIB)) * 8000, 0, "more than 256 MiB"),
    "xz bomb": ("--elf", lambda: lzma.compress(bytes(MIB), preset=0) * 8000, 0, "than 256 MiB"),
    "xz dictionary": ("--elf", _xz_with_a_huge_dictionary, 0, "cannot unpack"),
    "huge symbol file": ("--symbols", lambda: b"1000 T f\n", GIB, "limit of 64 MiB"),
    "huge jitdump": ("--jitdump", jitdumps.header, 8 * GIB, "limit of 1 GiB"),
    "huge jitdump record": (
        "--jitdump",
        lambda: jitdumps.header() + struct.pack("<IIQ", 0, 2**32 - 1, 0),
        0,
        "byte 40",
    ),
    "huge trace": (None, lambda: TRACE_MAGIC, 8 * GIB, "limit of 128 MiB"),
    "huge block": (None, lambda: _recording_with(b"", length=2**32 - 1), 8 * GIB, "16 MiB"),
    "zstd bomb": (None, lambda: _recording_with(_zstd_bomb(1000)), 0, "unpacks to over 16 MiB"),
    "zstd window": (None, lambda: _recording_with(_zstd_bomb(1, 27)), 0, "too much memory"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_refusal_is_quick_and_clear(case, tmp_path):
    option, make_start, size, words = CASES[case]
    (tmp_path / "good").write_bytes(_GOOD)
    with (tmp_path / "bad").open("wb") as file:
        file.write(make_start())
        file.truncate(size or None)
    sources = ["good", option, "bad"] if option else ["bad"]
    command = [sys.executable, "-m", "agent", "report", *sources]
    done = subprocess.run(
        command, cwd=tmp_path, preexec_fn=_cap, capture_output=True, text=True, check=False
    )
    assert "Traceback" not in done.stderr
    assert done.returncode in (0, 1)
    assert words in " ".join((done.stdout + done.stderr).split())
