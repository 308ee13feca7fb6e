import gzip
import lzma
import os
import shutil

import pytest

from symbolize.elf import source
from symbolize.errors import ImageError
from symbolize.files import read_at
from symbolize.image import open_image, parse_image
from symbolize.lookup import Names
from tests import guests
from tests.cache import run_tool
from tests.symbolize.programs import kernel, library, strip


def test_symbols_are_those_that_nm_lists():
    listed = {(int(a, 16), n) for a, _, n in map(str.split, run_tool("nm", kernel()).splitlines())}
    symbols = open_image(kernel()).symbols
    assert {(s.address, s.name) for s in symbols if s.kind != "other"} == listed
    assert symbols.find("_start").address == 0
    assert symbols.find("sized").name == "sized"  # stored as the tail of __internal_sized
    assert symbols.find("ized") is None
    assert {s.name for s in symbols.starting_with("HYPERCALL_")} == {
        "HYPERCALL_PAGE",
        "HYPERCALL_first",
    }


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
def test_a_packed_image_opens_like_a_plain_one(pack, tmp_path):
    (tmp_path / "vmlinuz").write_bytes(pack(kernel().read_bytes()))
    packed, plain = open_image(tmp_path / "vmlinuz"), open_image(kernel())
    assert packed.text_hash == plain.text_hash
    assert list(packed.symbols) == list(plain.symbols)


def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_INFLATED_SIZE", 1 << 20)
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(bytes(3 << 20)))
    with pytest.raises(ImageError, match="more than 1 MiB"):
        open_image(tmp_path / "bomb.gz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda elf: b"", "not an ELF"),
        (lambda elf: b"#!/bin/sh\n", "not an ELF"),
        (lambda elf: elf[:4] + b"\x01" + elf[5:], "32-bit"),
        (lambda elf: elf[:18] + b"\xb7" + elf[19:], "machine 183"),
        (lambda elf: elf[:16] + b"\x01" + elf[17:], "object or core"),
        (lambda elf: elf[:5] + b"\x09" + elf[6:], "damaged header"),
        (lambda elf: elf[:30], "cut short"),
        (lambda elf: elf[:5000], "cut short"),
        (lambda elf: gzip.compress(elf)[:500], "cannot unpack"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(change, message, tmp_path):
    (tmp_path / "bad").write_bytes(change(kernel().read_bytes()))
    with pytest.raises(ImageError, match=message):
        open_image(tmp_path / "bad")


def test_what_is_no_regular_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for name, message in [("fifo", "regular"), (".", "regular"), ("absent", "No such file")]:
        with pytest.raises(ImageError, match=message):
            open_image(tmp_path / name)


def test_rewriting_the_file_changes_nothing_that_was_opened(tmp_path):
    path = shutil.copy(kernel(), tmp_path / "kernel")
    image = open_image(path)
    path.write_bytes(library().read_bytes())
    assert image.text_hash == open_image(kernel()).text_hash
    assert Names(image).function_at(0).name == "_start"
    with pytest.raises(ImageError, match="rewritten"):
        image.section(".debug_line")


def test_rewriting_the_file_loses_neither_the_advice_nor_bounds_from_debug_frame(tmp_path):
    full = kernel("-fno-asynchronous-unwind-tables")
    link = f"--add-gnu-debuglink={full}"
    path = strip(full, tmp_path / "k", "--strip-all", "--keep-section=.debug_frame", link)
    image, work = open_image(path), open_image(full).symbols.find("work").address
    path.write_bytes(b"")
    assert Names(image).function_at(work).start == work
    assert "put kernel from" in Names(image).advice


def test_a_deleted_library_stays_readable(tmp_path):
    path = shutil.copy(library(), tmp_path / "lib.so")
    image = open_image(path)
    path.unlink()
    assert image.section(".debug_line") == open_image(library()).section(".debug_line")


def test_a_file_system_that_gives_short_reads_loses_nothing(monkeypatch):
    """As 9p and FUSE may."""
    expected, preadv, counts = open_image(library()), os.preadv, []
    functions, lines = list(Names(expected).functions()), expected.section(".debug_line")

    def short_read(descriptor, buffers, offset):
        counts.append(preadv(descriptor, [memoryview(buffers[0])[:37]], offset))
        return counts[-1]

    monkeypatch.setattr(os, "preadv", short_read)
    image = open_image(library())
    assert list(Names(image).functions()) == functions
    assert image.section(".debug_line") == lines
    assert max(counts) == 37


def test_a_file_that_ends_before_its_size_is_refused(monkeypatch):
    monkeypatch.setattr(os, "preadv", lambda descriptor, buffers, offset: 0)
    with pytest.raises(ImageError, match="ends at byte 0"):
        open_image(library())


def test_reading_neither_uses_nor_moves_the_position_that_a_fork_shares(tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    with (tmp_path / "file").open("rb", buffering=0) as file:
        file.seek(7)
        assert read_at(file.fileno(), 2, 3) == b"234"
        assert read_at(file.fileno(), 8, 5) == b"89"
        assert file.tell() == 7


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_compressed_sections_read_like_plain_ones(method, tmp_path):
    image = open_image(strip(library(), tmp_path / "z.so", f"--compress-debug-sections={method}"))
    assert image.elf.section(".debug_info").compressed
    assert image.section(".debug_info") == open_image(library()).section(".debug_info")


def test_bytes_open_like_a_file(tmp_path):
    image = parse_image(library().read_bytes(), tmp_path / "[vdso]")
    assert image.position_independent
    assert image.build_id.hex() in run_tool("readelf", "-n", library())


@pytest.mark.parametrize("build", [kernel, library, lambda: guests.build("pv-split")])
def test_the_text_hash_survives_strip(build, tmp_path):
    assert open_image(strip(build(), tmp_path / "bare")).text_hash == open_image(build()).text_hash


def test_the_text_hash_sees_one_changed_byte():
    assert not open_image(kernel("-DSTEP=2")).has_text_hash(open_image(kernel()).text_hash)


def with_debugdata(packed, tmp_path):
    (tmp_path / "mini.xz").write_bytes(packed)
    section = f"--add-section=.gnu_debugdata={tmp_path / 'mini.xz'}"
    return open_image(strip(library(), tmp_path / "lib/lib.so", "--strip-all", section))


def test_gnu_debugdata_adds_to_the_dynamic_symbols(tmp_path):
    """As Fedora makes it, with only the functions that are not exported."""
    debug = strip(library(), tmp_path / "debug", "--only-keep-debug")
    mini = strip(debug, tmp_path / "mini", "--strip-all", "--keep-symbol=helper")
    names = Names(with_debugdata(lzma.compress(mini.read_bytes()), tmp_path))
    assert {"work", "other", "helper", "helper #2"} <= {f.name for f in names.functions()}
    assert names.advice is None


@pytest.mark.parametrize(
    "packed", [lzma.compress(b"no ELF"), lzma.compress(bytes(999))[:30]], ids=["no ELF", "cut"]
)
def test_damaged_gnu_debugdata_costs_only_its_own_names(packed, tmp_path):
    names = Names(with_debugdata(packed, tmp_path))
    assert "work" in {function.name for function in names.functions()}
    assert "is stripped" in names.advice


class TestDebugFile:
    @pytest.mark.parametrize(
        "name", ["k.xen.debug", "k.xen.dbg", "k.debug", "k.xen-debug", ".debug/k.xen.debug"]
    )
    @pytest.mark.parametrize("option", ["--only-keep-debug", "--keep-file-symbols"])
    def test_is_found_beside_the_image(self, name, option, tmp_path):
        debug = strip(kernel(), tmp_path / name, option)
        image = open_image(strip(kernel(), tmp_path / "k.xen"))
        assert image.debug_file.path == debug
        assert image.section(".debug_line") == open_image(kernel()).section(".debug_line")
        assert Names(image).function_at(0).name == "_start"
        assert Names(image).advice is None

    def test_is_the_unstripped_build_under_any_name(self, tmp_path):
        path = strip(kernel(), tmp_path / "base.stripped.xen")
        shutil.copy(kernel("-DSTEP=2"), tmp_path / "an-older-build.xen")
        os.mkfifo(tmp_path / "a-pipe")
        assert open_image(path).stripped
        full = shutil.copy(kernel(), tmp_path / "base.xen")
        assert open_image(path).debug_file.path == full
        assert Names(open_image(path)).advice is None

    def test_is_found_by_debuglink(self, tmp_path):
        debug = strip(kernel(), tmp_path / "odd-name", "--only-keep-debug")
        path = strip(kernel(), tmp_path / "k", "--strip-all", f"--add-gnu-debuglink={debug}")
        assert open_image(path).debug_file.path == debug
        strip(kernel("-DSTEP=2"), debug, "--only-keep-debug")
        assert open_image(path).rejected_debug_files == (debug,)

    def test_is_found_by_build_id(self, tmp_path):
        build_id = open_image(library()).build_id.hex()
        debug = tmp_path / "store/.build-id" / build_id[:2] / f"{build_id[2:]}.debug"
        strip(library(), debug, "--only-keep-debug", "--compress-debug-sections")
        image = open_image(strip(library(), tmp_path / "lib.so"), [tmp_path / "store"])
        assert image.section(".debug_info") == open_image(library()).section(".debug_info")

    def test_of_the_qubes_firewall_is_asked_for_and_found(self, tmp_path):
        path = strip(kernel(), tmp_path / "vm-kernels/mirage-firewall/vmlinuz")
        assert "qubes-firewall.xen.debug" in Names(open_image(path)).advice
        strip(kernel("-DSTEP=2"), tmp_path / "dist/older.xen.debug", "--keep-file-symbols")
        debug = shutil.copy(kernel(), tmp_path / "dist/renamed.xen.debug")
        assert open_image(path, [tmp_path / "dist"]).debug_file.path == debug

    @pytest.mark.parametrize(
        ("flag", "option"), [("-DSTEP=2", "--keep-file-symbols"), ("-O1", "--only-keep-debug")]
    )
    def test_of_another_build_is_refused_and_named(self, flag, option, tmp_path):
        strip(kernel(flag), tmp_path / "k.debug", option)
        image = open_image(strip(kernel(), tmp_path / "k"))
        assert image.stripped
        assert "k.debug is from another build" in Names(image).advice

    def test_is_no_image_by_itself(self, tmp_path):
        with pytest.raises(ImageError, match="debug file"):
            open_image(strip(kernel(), tmp_path / "k.debug", "--only-keep-debug"))
