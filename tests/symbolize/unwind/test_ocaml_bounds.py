"""Bounds errors inside `try`, as the compiler lays them out with and without -g."""

import pytest

from symbolize.image import open_image
from symbolize.runtimes import build_table
from symbolize.unwind.end import End
from symbolize.unwind.walker import Walker
from symbolize.x86_64.instruction import split
from tests.cache import cached, run_tool
from tests.symbolize.unwind.support import STACK, memory_of, registers, symbol_for, words

INSIDE = "let[@inline never] get a i = try a.(i) + 1 with Invalid_argument _ -> 0\n"
# Without -g, these two checks share one call, which they reach at different heights.
BOTH = "let[@inline never] get a i = let first = a.(0) in try a.(i) + first with _ -> 0\n"


def compiled(source, flags):
    def fill(folder):
        (folder / "bounds.ml").write_text(source)
        run_tool("ocamlopt", *flags, "bounds.ml", "-o", "program", cwd=folder)

    return open_image(cached("unwind/bounds", [source, flags], fill) / "program")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "flags", "whole"),
    [(INSIDE, ["-g"], True), (INSIDE, [], True), (BOTH, [], False)],
    ids=["-g", "inside", "both"],
)
def test_a_stale_return_address_is_not_taken_for_the_caller(source, flags, whole):
    image = compiled(source, flags)
    get = symbol_for(image, "camlBounds__get_")
    start_code = split(image.read(image.entry, 64))
    in_root = image.entry + next(end for _, end, opcode, _ in start_code if opcode in (0xE8, 0xFF))
    returns_to = get.address + get.size
    # The CFI alone would take the third word for the caller, as it omits the trap frame.
    memory = memory_of({STACK: words(returns_to, returns_to, returns_to, returns_to, in_root)})
    leaf = image.symbols.find("caml_ml_array_bound_error").address

    found = Walker([(build_table(image), 0)]).walk(memory, registers(rip=leaf, rsp=STACK))

    if whole:
        assert found == ([leaf, returns_to - 1, in_root - 1], End.ROOT)
    else:
        assert found == ([leaf, returns_to - 1], End.UNSUPPORTED_RULE)
