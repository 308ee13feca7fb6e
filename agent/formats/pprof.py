"""Google's pprof format (proto/profile.proto): complete with names, so it needs no binary."""

import gzip
from collections.abc import Iterator, Mapping
from functools import cache
from typing import BinaryIO

from agent.base.text import printable
from agent.base.units import SECOND
from agent.formats.options import Options
from agent.formats.protobuf import nested, numbers, varint
from agent.formats.titles import caveats
from agent.profile.condense import cells
from agent.profile.figures import unit_of
from agent.profile.model import Context, Profile
from agent.profile.numbering import Numbering
from agent.profile.summary import title
from agent.profile.view import root_names, shown_samples
from agent.recording.code import Location, ModuleInfo
from agent.recording.facts import BYTES, CPU_TIME

# Fields of the Profile message.
_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = 1, 2, 3, 4, 5, 6
_START_AND_DURATION, _PERIOD_TYPE, _PERIOD, _COMMENT, _DEFAULT_TYPE = 9, 11, 12, 13, 14
# Fields of Sample and of Location.
_STACK, _VALUES, _LABEL, _LINE = 1, 2, 3, 4
# As Go calls them, which pprof has options for.
_TYPE_NAMES = {CPU_TIME: "cpu", BYTES: "inuse_space"}


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    stream.write(encode(profile, options.idle))


def encode(profile: Profile, idle: bool = False, labels: Mapping[str, str] | None = None) -> bytes:
    """The gzipped message. `labels` go on every sample, beside its domain and vCPU."""
    message = b"".join(_Encoder(profile, labels or {}).fields(idle))
    return gzip.compress(message, 1, mtime=0)


class _Encoder:
    """Ids count from 1, so each is its number in a table plus one."""

    def __init__(self, profile: Profile, labels: Mapping[str, str]) -> None:
        self._profile = profile
        self._labels = {**labels, "simulated": "true"} if profile.simulated else labels
        self._strings = Numbering[str]({"": 0})
        self._functions = Numbering[tuple[str, str, str, int]]()
        self._markers = Numbering[str]()
        self._modules = {module: number for number, module in enumerate(profile.modules, 1)}

    def fields(self, idle: bool) -> Iterator[bytes]:
        """Each part adds to the tables that follow it."""
        yield from self._description()
        yield from self._samples(idle)
        yield from (self._mapping(*entry) for entry in self._modules.items())
        yield from self._locations()
        for (name, symbol, file, line), number in self._functions.items():
            texts = (self._strings[text] for text in (name, symbol, file))
            yield nested(_FUNCTION, numbers(number + 1, *texts, line))
        yield from (nested(_STRING, printable(text).encode()) for text in self._strings)

    def _description(self) -> Iterator[bytes]:
        profile, strings = self._profile, self._strings
        types = [(_TYPE_NAMES.get(event, event), unit_of(event)) for event in profile.events]
        for name, unit in [("samples", "count"), *types]:
            yield nested(_SAMPLE_TYPE, numbers(strings[name], strings[unit]))
        name, unit = types[0]
        yield numbers(strings[name], first=_DEFAULT_TYPE)
        yield nested(_PERIOD_TYPE, numbers(strings[name], strings[unit]))
        if profile.events[0] == CPU_TIME:
            yield numbers(SECOND // max(profile.header.frequency, 1), first=_PERIOD)
        yield numbers(profile.started, profile.duration, first=_START_AND_DURATION)
        for comment in (f"Profile of {title(profile)}", *caveats(profile)):
            yield numbers(strings[comment], first=_COMMENT)

    def _samples(self, idle: bool) -> Iterator[bytes]:
        profile = self._profile
        ids = [varint(index + 1) for index in range(len(profile.locations))]
        labels = [self._label_fields(context) for context in profile.contexts]
        roots = cache(self._roots)
        zeros = [b"\0" * count for count in range(len(profile.events))]
        samples = shown_samples(profile, idle)
        # pprof has no timeline, so the whole run is one slice.
        totals = cells(samples, profile.counts(samples), profile.started, profile.duration + 1)
        for stack, _, context, count, weight in zip(*totals, strict=True):
            path, event = profile.stack(stack), profile.contexts[context].event
            frames = b"".join([ids[location] for location in path]) + roots(context, *path[-1:])
            values = varint(count) + zeros[event] + varint(weight) + zeros[-1 - event]
            yield nested(
                _SAMPLE, nested(_STACK, frames) + nested(_VALUES, values) + labels[context]
            )

    def _roots(self, context: int, outermost: int | None = None) -> bytes:
        locations, state = self._profile.locations, self._profile.contexts[context]
        location = None if outermost is None else locations[outermost]
        names = root_names(state.idle, state.end, location)
        return b"".join(varint(len(locations) + self._markers[name] + 1) for name in names[::-1])

    def _label_fields(self, context: Context) -> bytes:
        """All are strings, since pprof drops a numeric label of 0."""
        profile, strings = self._profile, self._strings
        thread = profile.threads[context.thread]
        unit, number = thread.label.lower().split()
        labels = {thread.kind: thread.name, unit: number}
        if len(profile.events) > 1:
            labels["event"] = profile.events[context.event]
        pairs = {**labels, **self._labels}.items()
        return b"".join(nested(_LABEL, numbers(strings[k], strings[v])) for k, v in pairs)

    def _mapping(self, module: ModuleInfo, number: int) -> bytes:
        place = (module.start, min(module.end, 2**64 - 1), module.file_offset)
        file = (self._strings[module.path], self._strings[module.build_id])
        # It has functions, file names, lines and inlined frames, so pprof looks for no more.
        return nested(_MAPPING, numbers(number, *place, *file, True, True, True, True))

    def _locations(self) -> Iterator[bytes]:
        locations = self._profile.locations
        for number, location in enumerate(locations, 1):
            mapping = self._modules[location.module] if location.module else 0
            lines = b"".join(self._lines(location))
            yield nested(_LOCATION, numbers(number, mapping, location.address) + lines)
        for number, name in enumerate(self._markers, len(locations) + 1):
            yield nested(_LOCATION, numbers(number) + self._line((name, "", "", 0), 0))

    def _lines(self, location: Location) -> Iterator[bytes]:
        for name, file, line in location.lines[:-1]:
            yield self._line((name or location.name, "", file, 0), line)
        name, function = location.name, location.function
        symbol, file, first = (
            (function.symbol, function.file, function.line) if function else ("", "", 0)
        )
        _, found_in, line = location.lines[-1] if location.lines else ("", file, 0)
        # If both names are the same, pprof demangles and cuts out whatever is in brackets.
        symbol = "" if symbol == name else symbol
        yield self._line((name, symbol, found_in, first if found_in == file else 0), line)

    def _line(self, function: tuple[str, str, str, int], line: int) -> bytes:
        return nested(_LINE, numbers(self._functions[function] + 1, line))
