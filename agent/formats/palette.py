"""The colours of frames, which the page and the SVG share."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

from agent.profile.linux import is_linux
from agent.profile.roles import MARKER
from agent.profile.view import Frame, View
from symbolize.linux.addresses import KERNEL

if TYPE_CHECKING:
    from agent.profile.comparison import Comparison


class Colour(NamedTuple):
    label: str
    hue: int
    saturation: int


KINDS = {
    "ocaml": Colour("OCaml", 24, 90),
    "native": Colour("C and other native code", 47, 80),
    "kernel": Colour("Linux's kernel", 178, 50),
    "gc": Colour("GC", 145, 45),
    "lwt": Colour("Lwt", 270, 60),
    "xen": Colour("Xen and hypercalls", 203, 72),
    "unknown": Colour("no name", 30, 10),
    "marker": Colour("not code", 220, 10),
}
STRONGEST_CHANGE = 0.1
"""A change of this much of the whole has the deepest colour."""

_COMMON_LIBRARIES = ("Stdlib", "Lwt", "[native code]", "[unknown]")
_LIBRARY_HUES = (205, 28, 135, 275, 52, 355, 175, 235, 85, 300, 12, 155, 190, 255, 40, 110)


def with_kernel_apart(view: View) -> View:
    """In a Linux guest, the kernel and its modules get a colour of their own."""
    if not is_linux(view.profile):
        return view
    modules = {p.module.name for p in view.profile.locations if p.module and p.address >= KERNEL}
    frames = [
        each._replace(kind="kernel") if each.kind == "native" and each.module in modules else each
        for each in view.frames
    ]
    return replace(view, frames=frames)


def change_colours(comparison: "Comparison") -> dict[str, Colour]:
    """By the directions of diff.py. A graph says `share only` only where the table does."""
    colours = {"more": Colour("more", 4, 85), "less": Colour("less", 215, 85)}
    if any(change.only_share for change in comparison.changes):
        colours["share only"] = Colour("only its share changed", 47, 45)
    label = "unchanged" if comparison.exact else "within sampling noise"
    return colours | {"none": Colour(label, 220, 8)}


def library_colours(libraries: Iterable[Frame]) -> list[Colour]:
    """The first ones differ the most. What every program has is muted, so the rest stands out."""
    hues = cycle(_LIBRARY_HUES)
    return [
        KINDS[kind]._replace(label=name, saturation=KINDS[kind].saturation // 6)
        if name in _COMMON_LIBRARIES or kind == MARKER
        else Colour(name, next(hues), 72)
        for name, kind in ((library.name, library.kind) for library in libraries)
    ]
