"""Turns overflow samples and counter figures into what a recording takes."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from agent.recording.code import XEN
from agent.recording.facts import Batch, Header, Sample, Tally
from agent.recording.modules import Module
from agent.sampling.source import BATCH_INTERVAL, Sink, Source
from agent.targets.xen.counters import report as names
from agent.targets.xen.counters.counting import start_counting
from agent.targets.xen.counters.events import Event, parse_events
from agent.targets.xen.counters.plan import make_plan
from agent.targets.xen.counters.report import Overflow, Report
from agent.targets.xen.subject import DomainSubject
from hypercall.xen import Xen
from symbolize.errors import ImageError
from symbolize.image import open_image
from symbolize.lookup import Names
from symbolize.unwind.end import End

# Xen's code and its stubs lie here in every release that we know.
_XEN_CODE = range(0xFFFF82D000000000, 0xFFFF830000000000)
_LIVE_SYMBOLS = Path("/proc/xen/xensyms")
_ELF_GZIP_XZ = (b"\x7fELF", b"\x1f\x8b", b"\xfd7zXZ")


def event_header(subject: DomainSubject, events: Sequence[Event]) -> Header:
    return replace(subject.header(frequency=0), events=tuple(event.name for event in events))


def xen_module(xen: Xen, symbols: Path | None) -> Module:
    """`symbols` is xen-syms or a list such as its map. Without it, Xen itself is asked."""
    image, found = None, None
    if symbols and _is_image(symbols):
        image = open_image(symbols)
        found = Names(image)
    elif symbols:
        found = Names(None, [symbols])
    elif not xen.transport.simulated:
        with suppress(OSError, ImageError):  # Xen may have been built without its symbols
            found = Names(None, [_LIVE_SYMBOLS])
    return Module(symbols or "xen", _XEN_CODE.start, _XEN_CODE.stop, 0, found, image, XEN)


def _is_image(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(8).startswith(_ELF_GZIP_XZ)


def introduce_events(sink: Sink, events: Sequence[Event], hypervisor: Module) -> None:
    """Call it after the subject has introduced itself."""
    sink.add_module(hypervisor)
    periods = " or ".join(f"{event.period:,} {event.name}" for event in events)
    sink.add_facts("note", f"A sample stands for {periods}. It has no stack: Xen logs one address.")


def feed(sink: Sink, report: Report, domain_id: int, events: Sequence[Event], origin: int) -> None:
    """Give one domain's part of a report to its sink. Sample times count from `origin`."""
    figures = {key: value for key, value in report.figures.items() if key.domain == domain_id}
    samples = [
        Sample(
            max(each.time - origin, 0),
            each.vcpu,
            events[each.event].period,
            each.event,
            False,
            End.LEAF_ONLY,
            _stack(each),
        )
        for each in report.overflows
        if each.domain == domain_id
    ]
    samples.sort()
    running = sum(value for key, value in figures.items() if key.name == names.RUNNING)
    sink.add(Batch(samples, Tally(duration=report.end - report.start, cpu_time=running)))
    for note in report.notes:
        sink.add_facts("note", note)
    if rows := report.rows(domain_id):
        sink.add_facts("counters", rows)


def _stack(overflow: Overflow) -> bytes:
    """A recording tells Xen's samples by their address, so that must agree with what Xen said."""
    address = overflow.address
    if overflow.in_xen != (address in _XEN_CODE):
        address = _XEN_CODE.start if overflow.in_xen else 0
    return address.to_bytes(8, "little")


class _EventSource:
    def __init__(
        self,
        xen: Xen,
        subjects: Sequence[DomainSubject],
        events: Sequence[Event],
        duration: int | None,
        xen_syms: Path | None,
        paced: bool,
    ) -> None:
        self.headers: Sequence[Header] = [event_header(subject, events) for subject in subjects]
        self._subjects = subjects
        self._events = events
        self._paced = paced
        self._xen_module = xen_module(xen, xen_syms)
        self._origin = xen.transport.now()
        # Refuses an event that cannot be had before any file is made.
        domains = [subject.domain for subject in subjects]
        self._plan = make_plan(xen, domains, events, duration, addresses=True)
        self._xen = xen

    def run(self, sinks: Sequence[Sink], stopping: Callable[[], bool]) -> Sequence[str]:
        for subject, sink in zip(self._subjects, sinks, strict=True):
            subject.introduce(sink)
            introduce_events(sink, self._events, self._xen_module)
        ids = [subject.domain.id for subject in self._subjects]
        endings: dict[int, str] = {}
        with closing(start_counting(self._xen, self._plan)) as counting:
            for report in counting.follow(BATCH_INTERVAL, stopping, self._paced):
                for domain_id, sink in zip(ids, sinks, strict=True):
                    if domain_id not in endings:
                        feed(sink, report, domain_id, self._events, self._origin)
                endings = report.endings | endings
        return [endings.get(domain_id, "") for domain_id in ids]


def open_event_source(
    xen: Xen,
    subjects: Sequence[DomainSubject],
    events: Sequence[str],
    period: int | None,
    duration: int | None,
    xen_syms: Path | None,
    paced: bool,
) -> Source:
    return _EventSource(xen, subjects, parse_events(events, period), duration, xen_syms, paced)
