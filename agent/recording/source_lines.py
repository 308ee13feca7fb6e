"""Reads source lines in a short-lived process, since DWARF can take hundreds of megabytes."""

import multiprocessing
import os
import signal
from collections.abc import Collection, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from agent.recording.code import Line
from agent.recording.modules import Module

Lines = dict[int, tuple[Line, ...]]

_TIMEOUT_SECONDS = 60


def resolve_in_child(wanted: Mapping[Module, Collection[int]]) -> tuple[dict[Module, Lines], str]:
    """The lines of each module's run-time addresses, and a note if some are missing."""
    found, failure = _resolve(wanted)
    return found, f"Some source lines are missing: {failure}" if failure else ""


def _resolve(wanted: Mapping[Module, Collection[int]]) -> tuple[dict[Module, Lines], str]:
    modules = [module for module in wanted if module.has_lines]
    found: dict[Module, Lines] = {}
    if not modules:
        return found, ""
    # A fork sees the very images that were checked, even if their files have changed since.
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=({m: wanted[m] for m in modules}, sender))
    failure = ""
    with receiver:
        try:
            with sender:
                child.start()
            for module in modules:
                if not receiver.poll(_TIMEOUT_SECONDS):
                    return found, f"reading {module.path} took over {_TIMEOUT_SECONDS} s"
                found[module], reason = receiver.recv()
                failure = failure or reason
        except (EOFError, OSError):
            failure = "the process that reads them failed, perhaps for lack of memory"
        except KeyboardInterrupt:
            failure = "reading them was interrupted"
        finally:
            if child.pid:
                child.kill()
                child.join()
    return found, failure


def _serve(wanted: Mapping[Module, Collection[int]], sender: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    # If memory runs out, this is the process to lose.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    for module, addresses in wanted.items():
        try:
            sender.send((module.lines_of(addresses), ""))
        except Exception as error:  # The DWARF is untrusted, and its parser raises many kinds.
            sender.send(({}, f"{module.path}: {error}"))
    # The parent's buffered output must not be flushed a second time.
    os._exit(0)
