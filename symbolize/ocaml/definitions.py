"""Says which definition a piece of compiled OCaml belongs to, from the frame table."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import NamedTuple

from symbolize.image import Image
from symbolize.names.function import Position
from symbolize.ocaml.frametable import FrameTable, Place
from symbolize.ocaml.mangling import ANONYMOUS, readable
from symbolize.ocaml.x86_64.allocations import call_target, closures_made
from symbolize.x86_64.references import references

_MAX_CALLS_EXAMINED = 64
_MAX_UNIT_SIZE = 1 << 20


class CompilationUnit(NamedTuple):
    name: str
    first: int  # the lowest and the highest address known to be in its code
    last: int
    closures: dict[int, Place]  # by the address of their code


class Definitions:
    def __init__(self, image: Image, frames: FrameTable) -> None:
        self.frames = frames
        self._image = image
        self._unit = lru_cache(maxsize=64)(self._read_unit)
        self._users = lru_cache(maxsize=64)(self._read_users)

    def of(self, start: int, end: int) -> Place | None:
        """The readable name, file and first known line of the function at [start, end)."""
        calls = self.frames.calls_within(start, end)
        examined = calls[:: len(calls) // _MAX_CALLS_EXAMINED + 1]
        known = {
            index: place for index in examined if (place := self.frames.outermost_place(index))
        }
        if not known:
            places = self._as_closure(start, end)
        elif all(map(self.frames.allocates, known)):
            places = self._from_allocations(start, end, known)
        else:
            places = list(known.values())
        return _common_place(places) if places else None

    def closure_position(self, start: int, end: int) -> Position | None:
        """Where a closure is defined. That is known if it is allocated, and not constant."""
        return next(((place.file, place.line) for place in self._as_closure(start, end)), None)

    def user_of(self, start: int, end: int) -> str:
        """The definition that alone uses this function's constant closure, or ""."""
        unit = self.unit_at(start, end)
        users = self._users(unit.first, unit.last).get(start, ()) if unit else ()
        if unit is None or len(users) != 1:
            return ""
        (user,) = users
        # The last is the initialiser, which uses every function that the module exports.
        place = self.of(*user) if user[1] <= unit.last else None
        name = place.definition.replace(f".{ANONYMOUS}", "") if place else ""
        return name if "." in name else ""

    def _read_users(self, first: int, last: int) -> dict[int, set[tuple[int, int]]]:
        """By the code of a constant closure: the functions in this range that load it."""
        image, users = self._image, defaultdict(set)
        for start, end in image.bounds.between(first, min(last, first + _MAX_UNIT_SIZE)):
            code = image.read(start, min(end - start, _MAX_UNIT_SIZE))
            for address in references(code, start, image.absolute_addresses)[1]:
                if called := self.frames.closure_code(address):
                    users[called].add((start, end))
        return users if last - first <= _MAX_UNIT_SIZE else {}

    def _from_allocations(self, start: int, end: int, known: dict[int, Place]) -> list[Place]:
        """Where a function only makes closures, what the frame table says is about them."""
        made = {c.place for index in known for c in closures_made(self._image, self.frames, index)}
        if own := [place for place in known.values() if place not in made]:
            return own
        return self._as_closure(start, end) or list(map(_enclosing, known.values()))

    def _as_closure(self, start: int, end: int) -> list[Place]:
        unit = self.unit_at(start, end)
        return [unit.closures[start]] if unit and start in unit.closures else []

    def unit_at(self, start: int, end: int) -> CompilationUnit | None:
        """A function that makes no calls belongs to a module if it lies amid that module's code."""
        own = self.frames.calls_within(start, end)
        for index in own[:1] or (own.start - 1, own.start):
            if 0 <= index < len(self.frames):
                unit = self._unit(self.frames.module_calls(index))
                if unit.first < end and start <= unit.last:
                    return unit
        return None

    def _read_unit(self, calls: range) -> CompilationUnit:
        frames, returns = self.frames, self.frames.return_addresses
        # Inlining may have brought in the making of another module's closure.
        low = returns[calls.start - 1] if calls.start else 0
        high = returns[calls.stop] if calls.stop < len(frames) else 2**64
        sites = filter(frames.allocates, calls)
        made = (closure for index in sites for closure in closures_made(self._image, frames, index))
        closures = {code: place for place, code in made if code and low <= code < high}
        known = [returns[calls[0]] - 1, returns[calls[-1]] - 1, *closures]
        return CompilationUnit(self.unit_name(calls), min(known), max(known), closures)

    def unit_name(self, calls: range) -> str:
        places = map(self.frames.outermost_place, calls[:_MAX_CALLS_EXAMINED])
        place = next(filter(None, places), None)
        return readable(place.definition.partition(".")[0]) if place else ""

    @cached_property
    def gc_entry(self) -> int | None:
        """The address of `caml_call_gc`, which is what allocation sites call."""
        targets: Counter[int] = Counter()
        for index in filter(self.frames.allocates, range(len(self.frames))):
            address = self.frames.return_addresses[index]
            if (target := call_target(self._image, address)) is not None:
                targets[target] += 1
            if targets.total() == _MAX_CALLS_EXAMINED:
                break
        return next(
            (at for at, count in targets.most_common(1) if 2 * count > targets.total()), None
        )


def _enclosing(closure: Place) -> Place:
    """The function around a closure. A partial application bears that function's name already."""
    parent = closure.definition.rpartition(".")[0]
    in_function = parent and not parent.rpartition(".")[2][:1].isupper()
    return closure._replace(definition=parent) if in_function else closure


def shared_parts(paths: Iterable[str]) -> list[str]:
    """The modules and functions with which all these dotted names begin."""
    columns = zip(*(path.split(".") for path in paths), strict=False)
    return [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns)]


def _common_place(places: list[Place]) -> Place:
    """A local function that is only ever jumped to lends its name to calls in its parent, so the
    parent is what the names have in common. In a module's initialiser, that is just the module."""
    paths = sorted({place.definition for place in places}, key=lambda path: (len(path), path))
    shared = shared_parts(paths) or paths[0].split(".")
    name = ".".join(shared if len(shared) > 1 else (*shared, "entry"))
    file = next(place.file for place in places if place.definition == paths[0])
    line = min((place.line for place in places if place.file == file and place.line), default=0)
    return Place(readable(name), file, line)
