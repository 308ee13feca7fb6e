import pytest

from symbolize.image import open_image
from symbolize.lines import resolve
from symbolize.lookup import Names
from tests import guests
from tests.cache import run_tool
from tests.symbolize.oracle import disagreements, random_addresses
from tests.symbolize.programs import kernel, library, shop, strip


def function_named(image, name):
    function = next(f for f in Names(image).functions() if f.name == name)
    return range(function.start, function.start + function.size)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [("-gdwarf-2",), ("-gdwarf-4", "-gz"), ("-gdwarf-5", "-ffunction-sections"), ("-flto",)],
)
def test_every_address_of_c_agrees_with_llvm(flags):
    image = open_image(library(*flags))
    differing, known = disagreements(image, random_addresses(image, 5000))
    assert known > 200
    assert differing == []


@pytest.mark.slow
@pytest.mark.parametrize("guest", ["ocaml4-torture", "ocaml5-torture", "pv-split"])
def test_guests_agree_with_llvm(guest):
    image = open_image(guests.build(guest))
    differing, known = disagreements(image, random_addresses(image, 3000))
    assert known > 200
    assert len(differing) <= known // 100


def test_inlined_frames_are_named_innermost_first():
    image = open_image(kernel())
    chains = resolve(image, function_named(image, "helper (work.c)")).values()
    assert [("innermost", 4), ("middle", 9), ("helper (work.c)", 20)] in [
        [(frame.function, frame.line) for frame in chain] for chain in chains
    ]


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_discarded_code_does_not_claim_the_text_at_zero(version):
    chains = resolve(open_image(kernel(version)), range(96))
    assert len(chains) == 96
    assert {(f.function, f.file[-8:]) for chain in chains.values() for f in chain} == {
        ("_start", "layout.S")
    }


def test_discarded_code_claims_nothing_where_the_text_is_not_at_zero(tmp_path):
    (tmp_path / "gone.c").write_text('void gone(void) { asm(".fill 4100, 1, 0x90"); }\nint kept;\n')
    (tmp_path / "bare.c").write_text("extern int kept;\nint work(void) { return kept; }\n")
    compile_ = ("gcc", "-c", "-fPIC", "-fvisibility=hidden", "-ffunction-sections")
    run_tool(*compile_, "-g", "gone.c", cwd=tmp_path)
    run_tool(*compile_, "bare.c", cwd=tmp_path)
    run_tool("ld", "-pie", "--gc-sections", "--entry=work", "bare.o", "gone.o", cwd=tmp_path)
    image = open_image(tmp_path / "a.out")
    work = function_named(image, "work")
    assert work.start < 4100
    assert image.has_section(".debug_line")
    assert resolve(image, work) == {}


@pytest.mark.slow
def test_a_stripped_ocaml_image_has_lines_at_its_calls(tmp_path):
    image = open_image(strip(shop(), tmp_path / "shop"))
    chains = resolve(image, function_named(image, "Shop.checkout"))
    assert {chain[-1] for chain in chains.values()} == {
        ("Shop.checkout", "shop.ml", line) for line in (14, 15)
    }


def test_addresses_outside_the_text_have_none():
    assert resolve(open_image(kernel()), [-1, 2**40, 2**64]) == {}
