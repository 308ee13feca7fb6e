"""The C of a stripped OCaml image, against the symbols of the same build."""

import pytest

from symbolize.image import open_image
from symbolize.lookup import Names
from tests import guests
from tests.cache import run_tool
from tests.symbolize.programs import SOURCES, strip
from tests.symbolize.unwind.support import compile_program

EVERY_VERSION = {
    *("caml_c_call", "caml_call_gc", "caml_start_program", "caml_raise_exn", "caml_modify"),
    *("caml_compare", "caml_equal", "caml_alloc_string", "caml_alloc_shr", "caml_blit_bytes"),
    *("caml_major_collection_slice", "caml_darken", "malloc"),
}
EXPECTED = {
    "ocaml4-torture": {"do_compare_val", "caml_oldify_one", "mark_slice", "sweep_slice"},
    "ocaml5-torture": {"compare_val", "oldify_one", "do_some_marking", "pool_sweep"},
}


def named_c(full, bare):
    """What the stripped image calls each function that is not OCaml, by its real symbols."""
    symbols = {}
    for symbol in open_image(full).symbols:
        symbols.setdefault(symbol.address, set()).add(symbol.name.partition(".")[0])
    functions = Names(bare).functions()
    return [(f, symbols.get(f.start)) for f in functions if f.language == "c"]


@pytest.mark.slow
@pytest.mark.parametrize("guest", EXPECTED)
def test_the_runtime_is_named_and_no_name_is_wrong(guest, tmp_path):
    full = guests.build(guest)
    found = named_c(full, open_image(strip(full, tmp_path / "bare")))
    found = [(function, symbols) for function, symbols in found if not function.symbol]
    assert [function.name for function, symbols in found if function.name not in symbols] == []
    assert {function.name for function, _ in found} >= EVERY_VERSION | EXPECTED[guest]


@pytest.fixture(scope="module")
def solo5(tmp_path_factory):
    """OCaml linked with C that has the shape of Solo5's and of some externals."""
    folder = tmp_path_factory.mktemp("solo5")
    for name in ("platform.c", "clock.ml"):
        (folder / name).write_text((SOURCES / name).read_text())
    options = ("-ccopt", "-O2 -no-pie -Wl,--no-export-dynamic,--build-id=none")
    run_tool("ocamlopt", "-g", *options, "platform.c", "clock.ml", "-o", "full", cwd=folder)
    full = open_image(folder / "full")
    names = Names(open_image(strip(folder / "full", folder / "apart/bare")))
    return lambda symbol: names.function_at(full.symbols.find(symbol).address)


@pytest.mark.slow
def test_solo5s_clock_and_yield_are_named(solo5):
    clock = ("pvclock_monotonic", "solo5_clock_monotonic", "caml_get_monotonic_time")
    for name in (*clock, "solo5_yield", "mirage_xen_evtchn_block_domain", "caml_hash"):
        assert solo5(name).name == name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("symbol", "label"),
    [
        ("digest", " via Clock.fingerprint"),
        ("digest_block", " via Clock.fingerprint"),
        ("used_by_both", " via Clock"),
        ("called_back", ""),
    ],
)
def test_other_c_is_labelled_by_the_external_that_leads_to_it(solo5, symbol, label):
    function = solo5(symbol)
    assert function.key == f"sub_{function.start:x}"
    assert function.name == function.key + label


@pytest.mark.parametrize(
    "stub", [".fill 32, 1, 0xc3", "mov $n, %eax; vmcall; ret; .balign 32, 0xcc"]
)
def test_the_hypercall_page_is_named_as_the_file_or_the_memory_has_it(stub, tmp_path):
    source = f".globl _start; _start: hlt; .balign 4096; page: n = 0; .rept 128; {stub}; n = n + 1; .endr"  # noqa: E501
    full = compile_program("page.S", source + "\n", "-nostdlib", "-static")
    page = open_image(full).symbols.find("page").address
    names = Names(open_image(strip(full, tmp_path / "bare")))
    assert names.function_at(page + 0x408).name == "HYPERCALL_event_channel_op"
    assert names.function_at(page - 1) is None
