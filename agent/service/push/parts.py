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
from agent.service.config.values import MAX_LABEL_BYTES
from agent.service.push.limits import within_limits

_MAX_STACKS = 16_000
# The limit on a profile is 4 MiB, but the rate limit lets no more than 2 MB through at once.
MAX_PROFILE_BYTES = 1_900_000


class Part(NamedTuple):
    body: bytes
    size: int
    """Of the profile, uncompressed, which is how the server counts."""


def parts_of(profile: Profile, labels: Mapping[str, str]) -> list[Part]:
    """Always the same parts for the same window. One with no busy sample has none."""
    series = [{"name": name, "value": value} for name, value in _labels(profile, labels).items()]
    header, parts = profile.header, []
    for number, encoded in enumerate(
        _encode_parts(within_limits(replace(profile, alternate=None)))
    ):
        identity = f"{header.host}/{header.uuid}/{header.id}/{header.started}/{number}"
        sample = {
            "ID": str(uuid.uuid5(uuid.NAMESPACE_URL, identity)),
            "rawProfile": base64.b64encode(encoded).decode(),
        }
        body = json.dumps({"series": [{"labels": series, "samples": [sample]}]})
        parts.append(Part(body.encode(), _uncompressed_size(encoded)))
    return parts


def _labels(profile: Profile, extra: Mapping[str, str]) -> dict[str, str]:
    header = profile.header
    name = header.name.encode()[:MAX_LABEL_BYTES].decode(errors="ignore")
    labels = {
        "__name__": "process_cpu" if CPU_TIME in header.events else "hardware_events",
        "service_name": name,
        "host": header.host,
        **extra,
        "domain": name,
    }
    return {**labels, "simulated": "true"} if header.simulated else labels


def _encode_parts(profile: Profile) -> Iterator[bytes]:
    """Halves by time until each part fits. Parts with the same time would look repeated."""
    times, _, contexts, stacks = profile.samples
    busy_stacks = {
        pair for pair in zip(contexts, stacks, strict=True) if not profile.contexts[pair[0]].idle
    }
    if not busy_stacks:
        return
    if len(busy_stacks) <= _MAX_STACKS:
        encoded = pprof.encode(profile)
        if _uncompressed_size(encoded) <= MAX_PROFILE_BYTES:
            yield encoded
            return
    # Every part repeats the names, so halving is of no use if those are the bulk.
    names = pprof.encode(replace(profile, samples=Samples.empty()))
    middle = times[len(times) // 2]
    if middle == times[0] or _uncompressed_size(names) > MAX_PROFILE_BYTES * 0.9:
        raise AgentError("it cannot be cut into parts of 2 MB. Try a shorter window")
    yield from _encode_parts(apply_filters(profile, Filters(until=TimeSpec(middle))))
    yield from _encode_parts(apply_filters(profile, Filters(since=TimeSpec(middle))))


def _uncompressed_size(gzipped: bytes) -> int:
    return int.from_bytes(gzipped[-4:], "little")
