"""Reads what Xen's domain builder needs from a guest's ELF."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from sim.errors import SimulationError

_NOTE_ENTRY, _NOTE_LOADER, _NOTE_PHYS32_ENTRY = 1, 8, 18
# pyelftools has its own copy of construct, and seeks and reads whatever the headers say.
_PARSE_ERRORS = (ELFError, ConstructError, OSError, OverflowError, MemoryError, ValueError)


@dataclass(frozen=True)
class GuestImage:
    path: Path
    paravirtual: bool
    entry: int
    segments: tuple[tuple[int, bytes], ...]
    """Physical addresses and what is loaded at them."""
    end: int

    @property
    def size(self) -> int:
        return sum(len(data) for _, data in self.segments)


def cannot_run(path: Path, reason: str) -> SimulationError:
    return SimulationError(
        f"the simulator cannot run {path}: {reason}. It runs small PVH and PV test guests that"
        " need no devices; profile others on a Xen host, with --domain"
    )


def load_image(path: Path) -> GuestImage:
    status = path.stat()
    return _load(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _load(path: Path, _modified: int, _size: int) -> GuestImage:
    with path.open("rb") as stream:
        try:
            return _parse(path, ELFFile(stream))
        except _PARSE_ERRORS as error:
            raise cannot_run(path, f"it is not a plain ELF file ({error})") from None


def _parse(path: Path, elf: ELFFile) -> GuestImage:
    if elf["e_machine"] != "EM_X86_64":
        raise cannot_run(path, "it is not an x86-64 program")
    notes = _notes(elf)
    if any(owner == "Solo5" for owner, _ in notes):
        raise cannot_run(path, "a Solo5 unikernel needs Xen's console, clock and event channels")
    loaded = [segment for segment in elf.iter_segments("PT_LOAD") if segment["p_memsz"]]
    pvh_entry = notes.get(("Xen", _NOTE_PHYS32_ENTRY))
    if not loaded or (pvh_entry is None and ("Xen", _NOTE_LOADER) not in notes):
        raise cannot_run(path, "it has no Xen notes, so it is not a Xen guest")
    return GuestImage(
        path,
        paravirtual=pvh_entry is None,
        entry=pvh_entry or notes.get(("Xen", _NOTE_ENTRY), elf["e_entry"]),
        segments=tuple((segment["p_paddr"], segment.data()) for segment in loaded),
        end=max(s["p_paddr"] + max(s["p_memsz"], s["p_filesz"]) for s in loaded),
    )


def _notes(elf: ELFFile) -> dict[tuple[str, int], int]:
    """Each note's value as a number, by owner and type."""
    notes = {}
    for segment in elf.iter_segments("PT_NOTE"):
        for note in segment.iter_notes():  # type: ignore[attr-defined]
            # pyelftools gives GNU's names to the low types, whoever owns the note.
            elf.stream.seek(note["n_offset"] + 8)
            kind = int.from_bytes(elf.stream.read(4), "little")
            notes[note["n_name"], kind] = int.from_bytes(note["n_descdata"][:8], "little")
    return notes
