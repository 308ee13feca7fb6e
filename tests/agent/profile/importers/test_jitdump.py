import subprocess
import time

import pytest
from hypothesis import given, settings

from symbolize.errors import ImageError
from symbolize.names.jitdump import JitDump
from tests.agent.profile.importers import jitdumps as j
from tests.agent.profile.importers.damage import damaged

SCRIPT = """\
function fib(n) {
  if (n < 2)
    return n;
  return fib(n - 1) + fib(n - 2);
}
fib(27);
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("jit") / "jit-7.dump"


def read(path, content):
    path.write_bytes(content)
    dump = JitDump(path)
    dump.refresh()
    return dump


@pytest.mark.parametrize(
    ("address", "when", "name"),
    [
        (j.FIRST, 99, None),
        (j.FIRST, 100, "parse"),
        (j.FIRST + 31, 299, "parse"),
        (j.FIRST + 32, 299, None),
        (j.SECOND, 299, None),
        (j.SECOND + 31, 300, "parse"),
        (j.FIRST, 300, None),
        (j.FIRST, 400, "render"),
        (j.FIRST + 20, 400, None),
    ],
)
def test_an_address_is_named_by_load_and_move_time(path, address, when, name):
    code = read(path, j.HISTORY).code_at(address, when)
    assert (code and code.name) == name


def test_lines_move_with_their_code(path):
    code = read(path, j.HISTORY).code_at(j.SECOND, 300)
    lines = [code.line_at(j.SECOND + offset)[1:] for offset in (7, 8, 31)]
    assert lines == [("app.js", 3), ("app.js", 4), ("lib.js", 70)]


def test_without_a_time_only_an_address_that_was_never_reused_has_a_name(path):
    dump = read(path, j.HISTORY)
    assert dump.sole_code_at(j.SECOND).name == "parse"
    assert dump.sole_code_at(j.FIRST) is None


def test_a_growing_file_is_followed_byte_by_byte(path):
    dump, placed = JitDump(path), []
    with path.open("wb", buffering=0) as file:
        for byte in j.HISTORY:
            placed += dump.refresh()
            file.write(bytes([byte]))
    assert [(code.name, code.address, len(code.lines)) for code in placed] == [
        ("parse", j.FIRST, 3),
        ("parse", j.SECOND, 3),
        ("render", j.FIRST, 0),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (j.header(magic=1), "not a jitdump file"),
        (j.header(machine=183), "machine 183"),
        (j.header(flags=1), "CPU cycles"),
        (j.header() + bytes(16), "byte 40 claims a size of 0"),
        (j.header() + j.record(0, 0, bytes(9)), "byte 40 does not hold"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(path, content, message):
    with pytest.raises(ImageError, match=message):
        read(path, content)


@pytest.mark.parametrize("stray", [b"U\t\0\0b/a.js", b"U\xc0\xe8xb/a.js", b"/srv/a.mjs"])
@pytest.mark.parametrize("version", [18, 20])
def test_the_stray_bytes_that_node_writes_for_a_file_name_are_repaired(path, stray, version):
    place, again = {18: (b":1", b"\xff"), 20: (b":1:13", stray)}[version]
    lines = j.debug_info(1, j.FIRST, [(64, stray, 2), (72, again, 4)])
    code = j.load(2, 0, j.FIRST, b"JS:*fib /srv/a.mjs" + place, bytes(32))
    dump = read(path, j.header(padding=0xDEADBEEF) + lines + code)
    assert dump.code_at(j.FIRST, 3).lines == ((0, "/srv/a.mjs", 2), (8, "/srv/a.mjs", 4))


@pytest.mark.long
def test_a_dump_from_node_has_its_functions_and_lines(tmp_path):
    (tmp_path / "fib.js").write_text(SCRIPT)
    before = time.monotonic_ns()
    subprocess.run(["node", "--perf-prof", "fib.js"], cwd=tmp_path, check=True)
    dump = JitDump(next(tmp_path.glob("jit-*.dump")))
    versions = [code for code in dump.refresh() if "fib " in code.name]
    assert versions
    for code in versions:
        assert before < code.time < time.monotonic_ns()
        assert dump.code_at(code.end - 1, code.time) is code
        assert code.lines[0].offset < 64
        assert {line.file for line in code.lines} == {str(tmp_path / "fib.js")}
        assert {2, 4} <= {line.line for line in code.lines} <= {1, 2, 3, 4, 5}


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(damaged(j.HISTORY))
def test_a_damaged_dump_gives_sound_code_or_a_clear_error(path, content):
    try:
        dump = read(path, content)
    except ImageError as error:
        assert str(path) in str(error)
        return
    for address in (j.FIRST, j.SECOND + 9):
        if code := dump.code_at(address, 350):
            assert code.address <= address < code.end
            assert all(0 <= line.offset <= len(code.code) for line in code.lines)
