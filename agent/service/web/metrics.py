"""The daemon's totals in Prometheus's text format. docs/service.md lists them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Protocol

import psutil
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from agent import __version__
from agent.base.units import SECOND
from agent.service.store import Store
from agent.service.totals import Totals
from symbolize.unwind.end import End

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# The metric, the field of GuestTotals, and the help.
_PER_GUEST = (
    ("profiled", "profiled", "1 while the guest is being profiled."),
    ("rate_hertz", "rate", "The timer's rate, after the overhead budget."),
    ("samples_total", "samples", "Samples of a busy vCPU."),
    ("idle_samples_total", "idle_samples", "Samples of an idle vCPU."),
    ("ticks_total", "ticks", "Timer ticks that were taken."),
    ("missed_ticks_total", "missed_ticks", "Timer ticks that were skipped."),
    ("paused_seconds_total", "paused_time", "Time for which the agent held the guest."),
    ("cpu_seconds_total", "cpu_time", "The guest's CPU time while profiled, as Xen counts it."),
    ("unsampled_seconds_total", "unsampled_time", "CPU time that no sample stands for."),
    ("gap_seconds_total", "gap_time", "Time without event samples, while xenoprof restarted."),
    ("lwt_stalls_total", "stalls", "Times that Lwt's event loop stood still for over 100 ms."),
    ("lwt_stall_seconds_total", "stall_time", "The length of those stalls."),
    ("rate_cuts_total", "rate_cuts", "Times that the overhead budget lowered the rate."),
    ("sampler_restarts_total", "restarts", "Samplers that died or stalled, and were replaced."),
    ("failures_total", "failures", "Times that profiling could not start or go on."),
    ("windows_total", "windows", "Windows that were stored whole."),
    ("write_errors_total", "write_errors", "Failed writes, as on a full disk."),
    ("dropped_samples_total", "dropped_samples", "Samples that could not be stored."),
)
# The same for a MemoryReading. A guest has only those that are known of it.
_MEMORY = (
    ("memory_bytes", "size", "An OCaml guest's memory."),
    ("ocaml_heap_bytes", "ocaml_heap", "OCaml's major heap, with its free space."),
    ("c_heap_bytes", "c_heap", "What is in use of the C heap."),
    ("c_heap_extent_bytes", "c_heap_extent", "The C heap with its holes."),
    ("c_heap_limit_bytes", "c_heap_limit", "How far the C heap can grow."),
    ("ocaml_minor_words_total", "minor_words", "Words allocated in the minor heap."),
    ("ocaml_promoted_words_total", "promoted_words", "Words that survived a minor collection."),
    ("ocaml_major_words_total", "major_words", "Words allocated in the major heap, or promoted."),
    ("ocaml_minor_collections_total", "minor_collections", "Minor collections."),
    ("ocaml_major_collections_total", "major_collections", "Cycles of the major collector."),
)
_TRUNCATIONS = [end for end in End if end not in (End.ROOT, End.LEAF_ONLY, End.NO_WAITER)]
_PUSH_RESULTS = ("ok", "retry", "rejected", "refused", "unusable")

_Row = tuple[Sequence[str], float]


class StoreHolder(Protocol):
    """A reload may replace the store, so it is looked up for each scrape."""

    @property
    def store(self) -> Store: ...


class Metrics:
    def __init__(self, totals: Totals, storage: StoreHolder, simulated: bool) -> None:
        self._totals = totals
        self._storage = storage
        self._simulated = simulated
        self._samplers_cpu = 0.0

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        about = [((__version__, str(self._simulated).lower()), 1)]
        yield _family(
            "info", "The agent's version and kind of host.", about, "version", "simulated"
        )
        yield from self._guests()
        yield from self._memory()
        yield from self._host()
        yield from self._agent_usage()

    def _guests(self) -> Iterator[Metric]:
        # Copies, each made in one step, since the main loop goes on adding to these.
        guests = self._totals.guests.copy().items()
        for name, field, text in _PER_GUEST:
            size = SECOND if "_seconds" in name else 1
            rows: list[_Row] = [
                ((guest,), getattr(totals, field) / size) for guest, totals in guests
            ]
            yield _family(name, text, rows, "domain")
        yield _family(
            "truncated_stacks_total",
            "Stacks that could not be followed to their root.",
            [((g, end.reason), f.ends[end]) for g, f in guests for end in _TRUNCATIONS],
            *("domain", "reason"),
        )
        yield _family(
            "stackless_samples_total",
            "Samples with only an address: those of events, and of a guest with no image.",
            [((guest,), totals.ends[End.LEAF_ONLY]) for guest, totals in guests],
            "domain",
        )
        counters = [(g, *key, n) for g, f in guests for key, n in dict(f.counters).items()]
        for name, unit, size, text in (
            ("counted_total", "", 1, "Hardware events, switches and migrations, of all vCPUs."),
            ("counted_seconds_total", "ns", SECOND, "Time running, waiting and blocked, likewise."),
        ):
            rows = [((g, what, how), n / size) for g, what, u, how, n in counters if u == unit]
            yield _family(name, text, rows, "domain", "counter", "how")

    def _memory(self) -> Iterator[Metric]:
        readings = [(guest, totals.memory) for guest, totals in self._totals.guests.copy().items()]
        for name, field, text in _MEMORY:
            figures = [((guest,), getattr(each, field)) for guest, each in readings if each]
            yield _family(name, text, [row for row in figures if row[1] is not None], "domain")

    def _host(self) -> Iterator[Metric]:
        totals, store = self._totals, self._storage.store
        pushes = [((result,), totals.pushes[result]) for result in _PUSH_RESULTS]
        yield _family("pushes_total", "Attempts to push a profile.", pushes, "result")
        reloads = [((result,), totals.reloads[result]) for result in ("ok", "refused")]
        yield _family("reloads_total", "Reloads of the configuration.", reloads, "result")
        for name, text, value in (
            ("push_waiting_windows", "Windows that are still to be pushed.", len(store.outbox)),
            ("push_expired_windows_total", "Windows too old to push.", store.outbox.expired),
            ("stored_bytes", "Room that finished windows take.", store.retention.size),
            ("deleted_windows_total", "Windows that retention deleted.", store.retention.deleted),
            (
                "xenoprof_restarts_total",
                "Restarts for a new set of guests.",
                totals.event_restarts,
            ),
        ):
            yield _family(name, text, [((), value)])

    def _agent_usage(self) -> Iterator[Metric]:
        daemon = psutil.Process()
        times = daemon.cpu_times()
        cpu, memory = times.children_user + times.children_system, 0
        for sampler in daemon.children():
            with suppress(psutil.Error):
                cpu += sum(sampler.cpu_times()[:2])
                memory += sampler.memory_info().rss
        # A sampler that is reaped between the two readings is in neither.
        self._samplers_cpu = max(cpu, self._samplers_cpu)
        yield _family(
            "agent_cpu_seconds_total",
            "The agent's own CPU time.",
            [(("daemon",), times.user + times.system), (("samplers",), self._samplers_cpu)],
            "process",
        )
        yield _family(
            "agent_resident_bytes",
            "The agent's own memory. Pages that samplers share count for each of them.",
            [(("daemon",), daemon.memory_info().rss), (("samplers",), memory)],
            "process",
        )
        yield _family("agent_open_files", "The daemon's descriptors.", [((), daemon.num_fds())])


def _family(name: str, text: str, rows: Iterable[_Row], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"unikprof_{name}", text, labels=labels)
    for values, number in rows:
        family.add_metric(values, number)
    return family
