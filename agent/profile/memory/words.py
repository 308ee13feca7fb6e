"""A series in a few sentences, for every report and for `top`."""

from agent.base.units import SECOND
from agent.profile.figures import size
from agent.profile.memory.series import Rates, Series, all_series
from agent.profile.memory.trend import trend_of
from agent.profile.model import Profile
from agent.recording.memory import MemoryReading

FIGURE_NAMES = {"ocaml_heap": "OCaml heap", "c_heap": "C heap", "size": "resident size"}

_MAX_TARGETS = 4
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def describe_memory(profile: Profile) -> list[tuple[str, str]]:
    """The summary's lines: the latest life of each target, with its trend if it leaks."""
    latest = {series.header.name: series for series in all_series(profile)}
    lines = []
    for name, series in list(latest.items())[:_MAX_TARGETS]:
        whose = f"{name}: " if len(profile.names) > 1 else ""
        lines.append(("Memory", whose + memory_line(series)))
        if (trend := trend_of(series)) and trend.leaks:
            lines.append(("Trend", whose + trend_line(series)))
    return lines


def memory_line(series: Series) -> str:
    """The sizes at the end, and the rates over the whole."""
    sizes = _sizes(series.readings[-1], series.header.kind)
    return "; ".join(filter(None, [sizes, _rates(series.rates())]))


def trend_line(series: Series) -> str:
    trend = trend_of(series)
    if trend is None:
        return "too few readings to tell; record for longer"
    over = f"over {rough_time(series.span)}"
    if not trend.leaks:
        return f"no steady growth {over}"
    unit, seconds = _unit(series.span)
    article = "an" if unit == "hour" else "a"
    rates = [f"the {FIGURE_NAMES[n]} by {size(rate * seconds)}" for n, rate in trend.leaks.items()]
    line = f"steady growth {over}: {' and '.join(rates)} {article} {unit}"
    if trend.full_in is not None and trend.full_in < SECOND:
        line += ". The guest is full"
    elif trend.full_in is not None:
        line += f". If that goes on, the guest is full within {rough_time(trend.full_in)}"
    return line


def rough_time(nanoseconds: int) -> str:
    unit, seconds = _unit(nanoseconds)
    count = nanoseconds / SECOND / seconds
    return f"{count:,.{1 if count < 10 else 0}f} {unit}s"


def _unit(nanoseconds: int) -> tuple[str, int]:
    return next((unit for unit in _UNITS if nanoseconds >= 2 * unit[1] * SECOND), _UNITS[-1])


def _sizes(reading: MemoryReading, kind: str) -> str:
    parts = [
        f"{FIGURE_NAMES[name]} {size(value)}"
        for name in ("ocaml_heap", "c_heap")
        if (value := getattr(reading, name)) is not None
    ]
    if reading.size:
        whole = size(reading.size)
        parts.append(f"in a guest of {whole}" if kind == "domain" else f"{whole} resident")
    return ", ".join(parts)


def _rates(rates: Rates) -> str:
    if rates.allocated is None or rates.promoted is None:
        return ""
    return f"allocates {size(rates.allocated)}/s and promotes {size(rates.promoted)}/s"
