"""The OCaml module, the library and the image that a frame belongs to."""

from pathlib import PurePath

from agent.profile.roles import MARKER
from agent.profile.view import LWT_RESOLUTION, Frame
from symbolize.ocaml.roles import library_of, module_of

_NATIVE = "[native code]"


def image_group(frame: Frame) -> Frame:
    if not frame.module and frame.kind in (MARKER, "xen"):
        return Frame(frame.name)
    return Frame(frame.module or "[unknown]", kind="native")


def module_group(frame: Frame) -> Frame:
    """Other languages have no modules, so their source files stand in."""
    if module := _ocaml_module(frame):
        return Frame(module, kind=frame.kind)
    if frame.file and frame.kind != MARKER:
        return Frame(PurePath(frame.file).name, kind="native")
    return library_group(frame)


def library_group(frame: Frame) -> Frame:
    """Native code cannot be told apart, unless it is in a shared library or in Xen."""
    if module := _ocaml_module(frame):
        return Frame(library_of(module), kind=frame.kind)
    if frame.kind == MARKER:
        return Frame(frame.name)
    if frame == LWT_RESOLUTION:
        return Frame("Lwt", kind=frame.kind)
    is_program = frame.module[:1] not in ("", "[") and ".so" not in PurePath(frame.module).suffixes
    return Frame(_NATIVE, kind="native") if is_program else image_group(frame)


def _ocaml_module(frame: Frame) -> str:
    return module_of(frame.function, frame.file) if frame.kind in ("ocaml", "lwt") else ""
