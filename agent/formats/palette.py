"""The colours of frames, which the page and the SVG share."""

from typing import NamedTuple


class Colour(NamedTuple):
    label: str
    hue: int
    saturation: int


KINDS = {
    "ocaml": Colour("OCaml", 24, 90),
    "native": Colour("C and other native code", 47, 80),
    "gc": Colour("GC", 145, 45),
    "lwt": Colour("Lwt", 270, 60),
    "xen": Colour("Xen and hypercalls", 203, 72),
    "unknown": Colour("no name", 30, 10),
    "marker": Colour("not code", 220, 10),
}
STRONGEST_CHANGE = 0.1
"""A change of this much of the whole has the deepest colour."""


def change_colours(exact: bool) -> dict[str, Colour]:
    """Snapshots are `exact`: they have no noise."""
    return {
        "more": Colour("more", 4, 85),
        "less": Colour("less", 215, 85),
        "noise": Colour("unchanged" if exact else "within sampling noise", 220, 8),
    }
