"""Names a stripped OCaml image's C: the runtime by its own names, the rest by who leads to it."""

from collections import Counter
from functools import cache, cached_property

from symbolize.elf.text_hash import Span
from symbolize.image import Image
from symbolize.names.call_graph import CallGraph, Functions
from symbolize.ocaml.definitions import Definitions, shared_parts
from symbolize.ocaml.frametable import RETURN_TO_C
from symbolize.ocaml.runtime_names import RuntimeNames

_MAX_ANCESTORS = 64  # a function with more serves too many to be labelled by one
_MAX_CALLERS_NAMED = 16
# What these reach is sampled, if at all, when it is called some other way.
_START_UP = {"_start2", "solo5_app_main", "caml_startup_common"}


class StrippedC:
    def __init__(self, image: Image, definitions: Definitions) -> None:
        self._image = image
        self._definitions = definitions
        frames = definitions.frames
        self._returns_to_c = [i for i, size in enumerate(frames.frame_sizes) if size == RETURN_TO_C]

    @cached_property
    def _modules(self) -> list[range]:
        """The calls of each. The runtime's assembly has a table too, but counts as C."""
        frames, modules, call = self._definitions.frames, [], 0
        while call < len(frames):
            modules.append(calls := frames.module_calls(call))
            call = max(calls.stop, call + 1)
        return [calls for calls in modules if not any(c in calls for c in self._returns_to_c[:1])]

    def _spans(self, calls: range) -> list[Span]:
        returns = self._definitions.frames.return_addresses
        return self._image.bounds.between(returns[calls[0]] - 1, returns[calls[-1]] - 1)

    @cached_property
    def _compiled(self) -> Functions:
        """The linker puts libraries of C between the modules."""
        return {start for calls in self._modules for start, _ in self._spans(calls)}

    @cached_property
    def _graph(self) -> CallGraph:
        return CallGraph(self._image, self._compiled)

    @cached_property
    def runtime(self) -> dict[int, str]:
        """The functions that are known for sure, by address."""
        gc_entry, returns = self._definitions.gc_entry, self._definitions.frames.return_addresses
        to_c = (self._image.bounds.around(returns[call] - 1) for call in self._returns_to_c)
        return RuntimeNames(
            self._graph,
            cache(self._functions_named),
            set() if gc_entry is None else {gc_entry},
            {span[0] for span in to_c if span},
        ).by_address

    @cached_property
    def _units(self) -> dict[str, range]:
        return {self._definitions.unit_name(calls): calls for calls in self._modules}

    def _functions_named(self, name: str) -> Functions:
        """A module's functions, or the one that has this name."""
        calls = self._units.get(name) or self._units.get(name.rpartition(".")[0])
        return {
            start
            for start, end in (self._spans(calls) if calls else ())
            if name in self._units or self._definition(start, end) == name
        }

    def _definition(self, start: int, end: int) -> str:
        place = self._definitions.of(start, end)
        return place.definition if place else ""

    def leader(self, start: int) -> str:
        """The named function or the module that all known calls to this one come through, or ""."""
        leaders, seen, pending = set(), {start}, [start]
        while pending:
            callers = self._graph.callers({pending.pop()})
            if ocaml := sorted(caller for caller in callers if caller in self._compiled):
                leaders.add(self._speaker_for(ocaml))
            for caller in callers - seen - set(ocaml):
                seen.add(caller)
                if caller in self.runtime:
                    leaders.add(self.runtime[caller])
                else:
                    pending.append(caller)
            if len(seen) > _MAX_ANCESTORS:
                return ""
        anyone_may_call = (seen & self._graph.pointed_to) - self.runtime.keys()
        return "" if anyone_may_call or leaders & _START_UP else _shared_path(leaders)

    def _speaker_for(self, callers: list[int]) -> str:
        """The compiler copies the call of an external into each function that uses it."""
        examined = callers[:: len(callers) // _MAX_CALLERS_NAMED + 1]
        names = [self._caller_name(caller) for caller in examined]
        if examined == callers and (shared := _shared_path(set(names))):
            return shared
        commonest = Counter(filter(None, names)).most_common(1)
        return f"{commonest[0][0]} and others" if commonest else ""

    def _caller_name(self, start: int) -> str:
        span = self._image.bounds.around(start)
        unit = span and self._definitions.unit_at(*span)
        return (span and self._definition(*span)) or (unit.name if unit else "")


def _shared_path(names: set[str]) -> str:
    """`Cstruct` for `Cstruct.blit` and `Cstruct.copy`."""
    if len(names) > 1 and any(" " in name for name in names):
        return ""
    return ".".join(shared_parts(names)).removesuffix(".(fun)")
