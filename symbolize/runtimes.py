"""Plugs the runtimes into the unwinder and the names, which know of none.

A runtime supplies `Corrections` (unwind/table.py), a `Search` (unwind/search.py) and a `Naming`
(names/naming.py). OCaml's are used for every image, since they leave other code as it is.
"""

from collections.abc import Callable

from symbolize.image import Image
from symbolize.names.naming import Naming
from symbolize.ocaml import frametable
from symbolize.ocaml.corrections import OcamlCorrections, has_runtime, runtime_note
from symbolize.ocaml.naming import OcamlNaming
from symbolize.unwind.inputs import read_inputs
from symbolize.unwind.table import Corrections, UnwindTable, table_from

# Whether some data, at an address, holds all of a runtime's tables for a range of code.
HoldsTables = Callable[[bytes, int, range], bool]


def build_table(image: Image) -> UnwindTable:
    return table_from(read_inputs(image), corrections_for(image))


def corrections_for(image: Image) -> Corrections:
    return OcamlCorrections(has_runtime(image))


def note_for(image: Image) -> str | None:
    """What is lost because the image has a runtime in a version that we do not know."""
    return runtime_note(image)


def naming_for(image: Image | None) -> Naming:
    return OcamlNaming(image)


def constant_tables(image: Image) -> list[tuple[int, int]]:
    """The sorted ranges of data that give names and lines, which a program never writes to."""
    frames = None if image.position_independent else frametable.read_frame_table(image)
    return frames.extents if frames else []


def tables_test_for(loaded: bytearray) -> HoldsTables | None:
    """None if this code and read-only data belong to no runtime with tables in its data."""
    return frametable.holds_frame_table if frametable.RUNTIME_MARKER in loaded else None
