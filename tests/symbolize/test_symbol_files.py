import gzip

import pytest

from agent.recording.modules import MAX_TEXT
from symbolize.errors import ImageError
from symbolize.image import open_image
from symbolize.lookup import Names
from symbolize.names.symbol_file import parse_perf_map
from tests.cache import run_tool
from tests.symbolize.programs import kernel, shop, strip

NM = """\
                 U missing
0000000000001000 T _text
0000000000001000 T first
0000000000001040 t camlFoo.second_12
0000000000001080 T _etext
0000000000002000 D data
"""
LISTS = {
    "nm": NM,
    "nm -S": "0000000000001000 0000000000000040 T first\n"
    "0000000000001040 0000000000000040 t camlFoo.second_12\n",
    "nm -l": NM.replace("first", "first\t/src/a b.c:3"),
    "unsorted": "".join(reversed(NM.splitlines(keepends=True))),
    "kallsyms": NM.replace("first", "first \t [module]"),
    "perf map": "1000 40 first\n1040 40 camlFoo.second_12\n",
    "perf map, rewritten": "0x1000 0x100 gone\n0x1000 0x40 first\n0x1040 0x40 camlFoo.second_12\n",
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "pasted": lambda text: f"$ nm -n a.out\n\n{text}".replace("\n", "  \n\n ").rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def names_from(tmp_path, content, image=None):
    (tmp_path / "symbols").write_bytes(content)
    return Names(image, [tmp_path / "symbols"])


@pytest.mark.parametrize("save", SAVED)
@pytest.mark.parametrize("kind", LISTS)
def test_every_list_as_people_save_it(kind, save, tmp_path):
    names = names_from(tmp_path, SAVED[save](LISTS[kind]))
    found = [(f.name, f.start, f.size) for f in names.functions()]
    assert found == [("first", 0x1000, 0x40), ("Foo.second", 0x1040, 0x40)]
    assert [names.function_at(address) for address in (0xFFF, 0x1080, 0x2000)] == [None] * 3


def test_a_perf_map_size_is_not_taken_for_a_type(tmp_path):
    names = names_from(tmp_path, b"1000 b JS:~f a.js:1\n2000 d JS:~g\n")
    assert [(f.name, f.size) for f in names.functions()] == [("JS:~f a.js:1", 11), ("JS:~g", 13)]
    assert [code.name for code in parse_perf_map("10 8 a b\n20 8")] == ["a b"]


def test_the_last_symbol_does_not_swallow_the_address_space(tmp_path):
    names = names_from(tmp_path, b"ffffffff81000010 T last\n")
    assert names.function_at(0xFFFFFFFF81000FFF).name == "last"
    assert names.function_at(0xFFFFFFFF81001000) is None


def test_overloads_and_instances_stay_apart(tmp_path):
    symbols = ["_Z4sendi", "_Z4sendPKc", "_Z4openv"]
    symbols += [f"_ZN4core4drop17h{digit * 16}E" for digit in "01"]
    assert [function.name for function in functions_of(tmp_path, symbols)] == [
        *("send(int)", "send(char const*)", "open", "core::drop", "core::drop #2")
    ]


def functions_of(tmp_path, symbols):
    text = "".join(f"{16 * (i + 1):x} 10 {symbol}\n" for i, symbol in enumerate(symbols))
    return list(names_from(tmp_path, text.encode()).functions())


def test_functions_that_differ_only_in_a_number_have_keys_of_their_own(tmp_path):
    symbols = ["f.part.0", "f.part.1", "runtime.gc.func1", "runtime.gc.func1.1"]
    assert [(f.name, f.key) for f in functions_of(tmp_path, symbols)] == [
        ("f.part.0", "f.part"),
        ("f.part.1", "f.part #2"),
        ("runtime.gc.func1", "runtime.gc.func1"),
        ("runtime.gc.func1.1", "runtime.gc.func1 #2"),
    ]


def test_a_global_c_function_keeps_its_plain_name(tmp_path):
    names = names_from(tmp_path, b"10 t memcpy\n20 T memcpy\n")
    assert [function.name for function in names.functions()] == ["memcpy #2", "memcpy"]


@pytest.mark.parametrize(
    "symbols",
    [["camlMain.run_1", "camlDune__exe__Main.run_2"], ["f" * 3000 + "a", "f" * 3000 + "b"]],
)
def test_names_equal_by_chance_stay_apart_in_what_a_recording_keeps(symbols, tmp_path):
    first, second = functions_of(tmp_path, symbols)
    assert first.name[:MAX_TEXT] != second.name[:MAX_TEXT]
    assert first.key[:MAX_TEXT] != second.key[:MAX_TEXT]


@pytest.mark.slow
def test_a_list_restores_the_names_of_a_stripped_image(tmp_path):
    bare = open_image(strip(shop(), tmp_path / "bare"))
    names = names_from(tmp_path, run_tool("nm", "-n", shop()).encode(), bare)
    # A list has no line table, from which a closure could get its line.
    with_symbols = open_image(strip(shop(), tmp_path / "no-dwarf", "--strip-debug"))
    for function in Names(with_symbols).functions():
        if function.name.startswith("Shop."):
            assert names.function_at(function.start) == function
    assert names.advice is None


def test_a_list_from_another_build_is_refused(tmp_path):
    listed = run_tool("nm", "-n", kernel("-O0")).encode()
    with pytest.raises(ImageError, match="same build"):
        names_from(tmp_path, listed, open_image(kernel()))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "lists no functions"),
        (b"hello\nworld\n", "lists no functions"),
        (NM.encode("utf-16"), "UTF-8"),
        (b"10 T a\n2o T b\n30 T c\n", "'2o T b' amid"),
        (b"\x7fELF\x02", "--elf"),
        (b"0000000000000000 T a\n0000000000000000 t b\n", "as root"),
    ],
)
def test_what_is_no_list_is_refused(content, message, tmp_path):
    with pytest.raises(ImageError, match=message):
        names_from(tmp_path, content)
