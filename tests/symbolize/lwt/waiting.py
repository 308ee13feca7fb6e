"""The guest of waiting.ml, in each of its scenarios."""

import re
import struct
import subprocess
from collections import Counter
from contextlib import contextmanager
from enum import IntEnum

import pytest

from symbolize.image import open_image
from tests import guests
from tests.guests.builder import SOURCES

SOURCE_LINES = (SOURCES / "waiting.ml").read_text().splitlines()
VERSIONS = [pytest.param(4, marks=pytest.mark.long), 5]
# Those that wait for a promise which nothing refers to are garbage, and are not among them.
STUCK = {
    "handle_checkout;update_stock;[mutex Waiting.never_released]": 7,
    "await_signal;Lwt_condition.wait;[condition Waiting.never_signalled]": 3,
    "await_request;Lwt_stream.next_rec;[stream]": 2,
    "await_mail;[mvar Waiting.mailbox]": 1,
    "await_timer;[timer, due at 1.0 s to 4.0 s on the guest's clock]": 4,
    "await_packet;Lwt_condition.wait;[event channel 9]": 1,
    "await_cache;await_mail;[mvar Waiting.mailbox]": 1,
    "await_cache;[shared promise]": 4,
    "await_itself;[cycle of promises]": 1,
}


class Scenario(IntEnum):
    SPLIT = 0
    EVERY_FORM = 1
    SMALL_HEAP = 2
    STALLS = 3
    STALLS_AMID_MINOR_COLLECTIONS = 4
    STALLS_WITH_COMPACTION = 5
    STUCK = 6


def build(version, scenario, folder, pace=1):
    """A copy of the image. All its work takes `pace` times as long."""
    original = guests.build(f"ocaml{version}-waiting")
    image, content = open_image(original), bytearray(original.read_bytes())
    for name, value in (("scenario", scenario), ("pace", pace)):
        address = image.symbols.find(name).address
        segment = image.segment_at(address)
        struct.pack_into("<q", content, segment.file_offset + address - segment.address, value)
    path = folder / f"{scenario.name.lower()}-{version}.xen"
    path.write_bytes(content)
    path.chmod(0o755)
    return path


def line_of(function):
    """Where a function of waiting.ml is defined."""
    starts = tuple(f"let{kind} {function} " for kind in ("", " rec", "[@inline never]"))
    return next(number for number, line in enumerate(SOURCE_LINES, 1) if line.startswith(starts))


@contextmanager
def running(argv):
    """On Linux."""
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def handler_shares(folded):
    """Of all the weight below `work`, the share whose await stack is whole, by handler."""
    chain = r"(?:^|;)Waiting\.serve\.[^;]*;Waiting\.handle_(\w+)\.[^;]*;Waiting\.query\.[^;]*;"
    chain += r"Waiting\.read_block\.[^;]*;Waiting\.work\b"
    weights = Counter()
    for stack, weight in folded.items():
        if ";Waiting.work" in stack:
            found = "[truncated" not in stack and re.search(chain, stack)
            weights[found[1] if found else ""] += weight
    return {handler: weight / weights.total() for handler, weight in weights.items()}


def stuck_tasks(folded):
    """In the form of `STUCK`, without the tasks that come and go."""
    stacks = ((re.sub(r"(?<! )Waiting\.|\.\(fun\)[^;]*", "", s), n) for s, n in folded.items())
    busy = "serve", "handle_user", "query", "read_block", "enqueue", "["
    return {stack: n for stack, n in stacks if not stack.startswith(busy)}
