import random
import re

import pytest

from symbolize.image import open_image
from symbolize.lookup import Names
from symbolize.names import GeneratedCode
from tests import guests
from tests.cache import run_tool
from tests.symbolize.programs import kernel, library, shop, strip

SHOP = {
    "Shop.consume",
    "Shop.Cart.total",
    "Shop.Stock.total",
    "Shop.(>>=)",
    "Shop.checkout",
    "Shop.checkout.(fun) (shop.ml:14)",
    "Shop.checkout.(fun) (shop.ml:15)",
    "Shop.price (shop.ml:18)",
    "Shop.price (shop.ml:19)",
    "Shop.discounts",
    "Shop.discounts.(fun) (shop.ml:22)",
    "Shop.discounts.(fun) (shop.ml:23)",
    "Shop.(fun) (shop.ml:25)",
    "Shop.entry",
}


def names_of(path):
    return {function.name: function for function in Names(open_image(path)).functions()}


@pytest.fixture(scope="module")
def name_at():
    image = open_image(kernel())
    names = Names(image)

    def look_up(symbol, offset=0):
        function = names.function_at(image.symbols.find(symbol).address + offset)
        return function and function.name

    return look_up


def test_a_sized_symbol_beats_markers_labels_and_internal_aliases(name_at):
    assert name_at("camlLayout.code_begin") == name_at("inner_label") == "sized"


def test_an_address_outside_any_function_has_no_name(name_at):
    assert name_at("inner_label", 1) is None
    assert name_at("camlLayout.code_end") is None
    assert name_at("descriptors", 8) is None
    assert name_at("sink") is None
    assert name_at("_start", 2**63) is None


def test_a_label_names_the_assembly_after_it(name_at):
    assert name_at("_start") == name_at("_start", 90) == "_start"


def test_the_hypercall_page_is_named_by_its_stubs(name_at):
    assert name_at("HYPERCALL_PAGE", 31) == "HYPERCALL_first"
    assert name_at("HYPERCALL_PAGE", 32) is None


def test_static_functions_of_one_name_are_told_apart_by_file():
    assert {"helper (work.c)", "helper (other.c)"} <= names_of(kernel()).keys()


def test_functions_that_objcopy_made_local_are_not_given_the_last_file(tmp_path):
    """As Solo5 builds its bindings."""
    for n in range(8):
        code = f"static void own{n}(void) {{}}\nvoid shared{n}(void) {{ own{n}(); }}\n"
        (tmp_path / f"{n}.c").write_text(code)
    run_tool("gcc", "-r", *(f"{n}.c" for n in range(8)), "-o", "all.o", cwd=tmp_path)
    run_tool("objcopy", "--keep-global-symbol=shared0", "all.o", cwd=tmp_path)
    run_tool("ld", "--entry=shared0", "all.o", "-o", "linked", cwd=tmp_path)
    found = names_of(tmp_path / "linked")
    assert [found[f"own{n}"].file for n in range(5)] == [f"{n}.c" for n in range(5)]
    assert {found[f"shared{n}"].file for n in range(8)} == {""}


@pytest.mark.slow
def test_ocaml_functions_are_named_after_what_encloses_them():
    found = {name for name in names_of(shop()) if name.startswith("Shop.")}
    assert found == SHOP | {"Shop.checkout.(fun) (shop.ml:16)"}  # which makes no calls


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("-ccopt", "-no-pie")])
def test_a_stripped_ocaml_image_keeps_the_names_of_functions_that_call(flags, tmp_path):
    full, bare = names_of(shop(*flags)), names_of(strip(shop(*flags), tmp_path / "shop"))
    for name in SHOP - {"Shop.consume", "Shop.entry", "Shop.(fun) (shop.ml:25)"}:
        assert bare[name] == full[name]._replace(symbol="")
    assert bare["Shop.(fun) (near shop.ml:25)"].key == full["Shop.(fun) (shop.ml:25)"].key
    for name in ("Shop.entry", "caml_call_gc", "caml_program", "caml_apply2"):
        assert bare[name].start == full[name].start
    without_calls = next(function for function in full.values() if function.key == "Shop.fun")
    assert f"Shop.sub_{without_calls.start:x} via Shop.checkout" in bare
    assert f"sub_{full['caml_main'].start:x}" in {name.split()[0] for name in bare}


CHAIN = """\
let[@inline never] ( >>= ) value next = ignore (Sys.opaque_identity value); next value
external elapsed : unit -> float = "caml_sys_time"
let run first =
  first >>= fun second ->
  let third = second + first in
  third >>= fun _ ->
  let sum = first + third in
  print_int sum; sum
let constant () =
  0 >>= fun zero ->
  let one = zero + 1 in
  print_int one; one
"""


def chain(folder, source=CHAIN):
    folder.mkdir(exist_ok=True)
    signature = "val elapsed : unit -> float val run : int -> int val constant : unit -> int"
    (folder / "chain.mli").write_text(signature)
    (folder / "chain.ml").write_text(source)
    link = ("-ccopt", "-no-pie -Wl,--no-export-dynamic")
    run_tool("ocamlopt", "-g", *link, "chain.mli", "chain.ml", "-o", "chain", cwd=folder)
    return folder / "chain"


@pytest.mark.slow
def test_a_closure_has_the_line_that_defines_it_and_a_wrapper_its_external(tmp_path):
    path = chain(tmp_path)
    full, bare = names_of(path), names_of(strip(path, tmp_path / "apart/bare"))
    allocated = {"Chain.run.(fun) (chain.ml:4)", "Chain.run.(fun) (chain.ml:6)"}
    constant, wrapper = "Chain.constant.(fun) (chain.ml:10)", "Chain.(external caml_sys_time)"
    assert full.keys() >= {*allocated, constant, wrapper}
    assert bare.keys() >= {*allocated, "Chain.constant.(fun) (near chain.ml:12)"}
    assert full[wrapper].key == "Chain.fun"


@pytest.mark.slow
def test_a_fingerprint_follows_a_closure_when_another_is_put_ahead_of_it(tmp_path):
    def fingerprints(path):
        names = Names(open_image(path))
        closures = (f for f in names.functions() if f.base_name == "Chain.run.(fun)")
        return {function.line: names.fingerprint(function) for function in closures}

    ahead = CHAIN.replace("run first =\n", "run first =\n  first >>= fun _ -> print_int first;\n")
    before, after = chain(tmp_path / "before"), chain(tmp_path / "after", ahead)
    old, new = fingerprints(before), fingerprints(after)
    assert new[7] == old[6]
    assert len(set(new.values())) == 3
    assert fingerprints(strip(after, tmp_path / "bare")) == new


def test_advice_names_the_file_that_would_help(tmp_path):
    advice = Names(open_image(strip(kernel(), tmp_path / "app_xen-x86_64"))).advice
    assert "app_xen-x86_64.dbg" in advice
    assert Names(open_image(kernel())).advice is None
    assert "--elf" in Names(None).advice


@pytest.mark.slow
@pytest.mark.parametrize("guest", ["ocaml4-split", "ocaml5-split"])
def test_lwt_functions_of_one_name_never_merge_whatever_is_asked_first(guest):
    image = open_image(guests.build(guest))
    functions = list(Names(image).functions())
    assert len({f.name for f in functions}) == len({f.key for f in functions}) == len(functions)
    callbacks = [f for f in functions if re.fullmatch(r"camlLwt(\.|__)callback_\d+", f.symbol)]
    assert len(callbacks) > 10
    shuffled = Names(image)
    for function in random.Random(1).sample(callbacks, len(callbacks)):
        assert shuffled.function_at(function.start + function.size - 1) == function
    assert {"Stdlib.Map.add", "Split.compress_task.(fun) (split.ml:19)"} <= {
        f.name for f in functions
    }


@pytest.mark.slow
def test_a_stripped_image_names_alike_whatever_is_asked_first(tmp_path):
    image = open_image(strip(guests.build("ocaml5-split"), tmp_path / "bare"))
    functions = list(Names(image).functions())
    backwards = Names(image)
    assert [backwards.function_at(f.start) for f in reversed(functions)] == functions[::-1]


@pytest.mark.slow
def test_keys_outlast_a_rebuild_that_moves_lines_and_stamps(tmp_path):
    source = (shop().parent / "shop.ml").read_text()
    (tmp_path / "shop.ml").write_text("let added x y = print_int (x + y)\n\n\n" + source)
    run_tool("ocamlopt", "-g", "shop.ml", "-o", "shop", cwd=tmp_path)
    before, after = (
        {f.key: f for name, f in names_of(path).items() if name.startswith("Shop.")}
        for path in (shop(), tmp_path / "shop")
    )
    assert after.keys() - before.keys() == {"Shop.added"}
    for key, old in before.items():
        assert after[key].symbol != old.symbol or key == "Shop.entry"
        assert after[key].line == (old.line and old.line + 3)


@pytest.mark.slow
def test_a_call_has_its_line_without_dwarf():
    image = open_image(shop())
    function = names_of(shop())["Shop.checkout"]
    names = Names(image)
    lines = filter(None, map(names.line_at, range(function.start, function.start + function.size)))
    assert {tuple(line) for line in lines} == {("Shop.checkout", "shop.ml", n) for n in (14, 15)}


@pytest.mark.parametrize("flags", [(), ("-fcf-protection", "-Wl,-z,ibtplt,-z,now")])
def test_plt_stubs_are_named_as_objdump_names_them(flags, tmp_path):
    listing = run_tool("objdump", "-d", library(*flags))
    stubs = re.findall(r"^([0-9a-f]+) <(\w+@plt)>:", listing, re.MULTILINE)
    names = Names(open_image(strip(library(*flags), tmp_path / "lib.so")))
    assert "other@plt" in dict(stubs).values()
    for address, name in stubs:
        assert names.function_at(int(address, 16) + 1).name == name


def test_a_stripped_library_is_named_from_its_dynamic_symbols(tmp_path):
    found = names_of(strip(library(), tmp_path / "lib.so"))
    helper = names_of(library())["helper (work.c)"]
    assert {"work", "other", f"sub_{helper.start:x} (lib.so)"} <= found.keys()


def test_generated_code_replaces_what_it_overlaps():
    lines = ((0x1010, "a.js", 3), (0x1018, "a.js", 4))
    names = Names(None, generated=[GeneratedCode("old", 0x1000, 0x20), GeneratedCode("kept", 0, 8)])
    assert names.function_at(0x1010).name == "old"
    names.add_generated([GeneratedCode("new", 0x1010, 0x20, lines)])
    assert [function.name for function in names.functions()] == ["kept", "new"]
    assert names.function_at(0x1000) is names.function_at(0x1030) is None
    assert names.line_at(0x101F) == ("new", "a.js", 4)
