"""Gives a recording the names of an image or a symbol file that was found later."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agent.base.errors import AgentError
from agent.profile.model import Profile
from agent.profile.rename import with_locations
from agent.recording.code import GUEST_PREFIX, KERNEL_LABEL, Location, ModuleInfo
from agent.recording.modules import Module
from symbolize.errors import ImageError
from symbolize.image import Image, open_image
from symbolize.lookup import Names

# Stands in where the recording had no image, and so no module.
_NO_MODULE = ModuleInfo("[symbols]", 0, 2**64)


def resymbolize(
    profile: Profile,
    elf_paths: Sequence[Path] = (),
    symbol_files: Sequence[Path] = (),
    debug_dirs: Sequence[Path] = (),
    lines: bool = False,
) -> Profile:
    """An image names only the modules whose text it has. Symbol files name the main module."""
    images = {m: recorded_image(m, debug_dirs) for m in profile.modules if debug_dirs}
    notes = []
    for path in elf_paths:
        image = open_image(path, debug_dirs)
        owners = [module for module in profile.modules if _is_image_of(module, image)]
        if not owners:
            owners = [_unchecked_owner(profile, image)]
            notes.append(f"{path} could not be checked: the recording has no hash of the text")
        images |= dict.fromkeys(owners, image)
    main = _main_modules(profile) if symbol_files else []
    if debug_dirs and not main and not any(images.values()):
        raise AgentError("the recorded image is no longer where it was. Name it with --elf")
    locations = profile.locations
    for info in dict.fromkeys([*images, *main]):
        found = images.get(info) or recorded_image(info, debug_dirs)
        if found or info in main:
            names = Names(found, symbol_files if info in main else ())
            locations = _renamed(locations, info, _module(info, names, found), lines)
    # On every run, since a filter may drop some.
    runs = [replace(run, facts=[*run.facts, *(("note", n) for n in notes)]) for run in profile.runs]
    return with_locations(replace(profile, runs=runs), locations)


def recorded_image(module: ModuleInfo, debug_dirs: Sequence[Path] = ()) -> Image | None:
    """The file at the recorded path, if it still has the recorded text."""
    try:
        # Without a hash there was no image, and the path is only the domain's name.
        if not (module.text_hash and Path(module.path).is_file()):
            return None
        image = open_image(Path(module.path), debug_dirs)
    except (ImageError, OSError):
        return None
    return image if image.has_text_hash(module.text_hash) else None


def _is_image_of(module: ModuleInfo, image: Image) -> bool:
    """A Linux guest's memory need not hold the text as it is in the file."""
    if module.build_id and (module.label == KERNEL_LABEL or module.path.startswith(GUEST_PREFIX)):
        return module.build_id == (image.build_id or b"").hex()
    return image.has_text_hash(module.text_hash)


def _guest_modules(profile: Profile) -> list[ModuleInfo]:
    return [module for module in profile.modules if not module.is_xen]


def _main_modules(profile: Profile) -> list[ModuleInfo]:
    modules = _guest_modules(profile) or [_NO_MODULE]
    same_file = [module for module in modules if module.path == modules[0].path]
    if len({module.text_hash for module in same_file}) > 1 or len(profile.names) > 1:
        raise AgentError("a symbol file fits one build, and these are several. Use --elf")
    return same_file


def _unchecked_owner(profile: Profile, image: Image) -> ModuleInfo:
    """A recording that never saw an image has no hash, but its addresses must still be code."""
    modules = _guest_modules(profile)
    if kernel := next((module for module in modules if module.label == KERNEL_LABEL), None):
        raise AgentError(
            f"{image.path} is none of the images that were recorded, by its build id. That of the "
            f"guest's kernel was {kernel.build_id or 'missing'}"
        )
    if hashed := next((module for module in modules if module.text_hash), None):
        raise AgentError(
            f"{image.path} is not the image that was recorded: the hash of its text is "
            f"{image.text_hash[:12]}, and that of {hashed.name} was {hashed.text_hash[:12]}. "
            "Find the same build"
        )
    owner = modules[0] if modules else _NO_MODULE
    for location in profile.locations:
        if (location.module or _NO_MODULE) == owner and not image.is_text(location.link_address):
            raise AgentError(
                f"{image.path} is not the image that was recorded: it has no code at "
                f"{location.link_address:#x}. Find the same build"
            )
    return owner


def _module(info: ModuleInfo, names: Names, image: Image | None) -> Module:
    if image is None:
        return Module(info.path, info.start, info.end, info.bias, names, None, info.label)
    start, end = info.start, info.end
    if info is _NO_MODULE:
        start, end = image.text_ranges[0][0], image.text_ranges[-1][1]
    label = info.label if info.label == KERNEL_LABEL else ""
    return Module(image.path.absolute(), start, end, info.bias, names, image, label)


def _renamed(
    locations: list[Location], old: ModuleInfo, module: Module, lines: bool
) -> list[Location]:
    """What the new source does not know stays as it was recorded."""
    indexes = [i for i, location in enumerate(locations) if (location.module or _NO_MODULE) == old]
    dwarf = module.lines_of({locations[index].address for index in indexes}) if lines else {}
    info = module.info() if module.image else old._replace(advice="")
    result = list(locations)
    for index in indexes:
        was = locations[index]
        now = module.locate(was.address)
        _refuse_moved_line(was, now)
        symbol_lost = (
            was.function and was.function.symbol and not getattr(now.function, "symbol", "")
        )
        function = was.function if symbol_lost else now.function or was.function
        found_lines = dwarf.get(was.address) or was.lines or now.lines
        result[index] = Location(was.address, info, function, found_lines)
    return result


def _refuse_moved_line(was: Location, now: Location) -> None:
    """The hash is of the code alone. Without symbols, a recorded line is from the frame table."""
    stripped = was.function and was.function.language == "ocaml" and not was.function.symbol
    if (
        stripped
        and now.module
        and was.lines
        and now.lines
        and was.lines[-1][1:] != now.lines[-1][1:]
    ):
        old, new = (f"{place.lines[-1].file}:{place.lines[-1].line}" for place in (was, now))
        raise AgentError(
            f"{now.module.path} has the recorded code, but is built from other source: the call "
            f"at {old} is at {new} there. Find the same build"
        )
