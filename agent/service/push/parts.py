"""Turns a window into request bodies that are within Pyroscope's default limits."""

import base64
import json
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from agent.base.errors import AgentError
from agent.formats import pprof
from agent.profile.filters import Filters, apply_filters
from agent.profile.model import Profile, Samples
from agent.profile.time_range import TimeSpec
from agent.recording.facts import CPU_TIME

_MOST_SAMPLES = 16_000
# The limit on a profile is 4 MiB, but the rate limit lets no more than 2 MB through at once.
LARGEST_PROFILE = 1_900_000
_LONGEST_LABEL = 2048


class Part(NamedTuple):
    body: bytes
    size: int
    """Of the profile, uncompressed, which is how the server counts."""


def parts_of(profile: Profile, labels: Mapping[str, str]) -> list[Part]:
    """Always the same parts for the same window. One with no busy sample has none."""
    series = [{"name": name, "value": value} for name, value in _labels(profile, labels).items()]
    header, parts = profile.header, []
    for number, encoded in enumerate(_profiles(profile)):
        identity = f"{header.host}/{header.uuid}/{header.id}/{header.started}/{number}"
        sample = {
            "ID": str(uuid.uuid5(uuid.NAMESPACE_URL, identity)),
            "rawProfile": base64.b64encode(encoded).decode(),
        }
        body = json.dumps({"series": [{"labels": series, "samples": [sample]}]})
        parts.append(Part(body.encode(), _unpacked_size(encoded)))
    return parts


def _labels(profile: Profile, extra: Mapping[str, str]) -> dict[str, str]:
    header = profile.header
    name = header.name.encode()[:_LONGEST_LABEL].decode(errors="ignore")
    labels = {
        "__name__": "process_cpu" if CPU_TIME in header.events else "hardware_events",
        "service_name": name,
        "host": header.host,
        **extra,
        "domain": name,
    }
    return {**labels, "simulated": "true"} if header.simulated else labels


def _profiles(profile: Profile) -> Iterator[bytes]:
    """Halves by time until each part fits, since parts with one time would pass for repeats."""
    times, _, contexts, stacks = profile.samples
    kinds = {
        pair for pair in zip(contexts, stacks, strict=True) if not profile.contexts[pair[0]].idle
    }
    if not kinds:
        return
    if len(kinds) <= _MOST_SAMPLES:
        encoded = pprof.encode(profile)
        if _unpacked_size(encoded) <= LARGEST_PROFILE:
            yield encoded
            return
    # Every part repeats the names, so halving is of no use if those are the bulk.
    names = pprof.encode(replace(profile, samples=Samples.empty()))
    middle = times[len(times) // 2]
    if middle == times[0] or _unpacked_size(names) > LARGEST_PROFILE * 0.9:
        raise AgentError("it cannot be cut into parts of 2 MB. Try a shorter window")
    yield from _profiles(apply_filters(profile, Filters(until=TimeSpec(middle))))
    yield from _profiles(apply_filters(profile, Filters(since=TimeSpec(middle))))


def _unpacked_size(gzipped: bytes) -> int:
    return int.from_bytes(gzipped[-4:], "little")
