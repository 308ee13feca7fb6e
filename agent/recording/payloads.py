"""What is inside the blocks."""

import json
import struct
from array import array
from dataclasses import MISSING, fields
from typing import Any, NamedTuple

from agent.recording import columns
from agent.recording.code import MAX_INLINED, Function, Line, ModuleInfo
from agent.recording.facts import Header, StateTally, Tally
from agent.recording.tree import Column

END_MARK = struct.Struct("<Q")
"""The run's duration. It has a fixed size, so that it can be found from the end of the file."""

# What reading raises on a block whose checksum is right and whose content is not.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)

TALLY_FIGURES = ("duration", "ticks", "missed_ticks", "cpu_time", "unsampled_time", "paused_time")

_ENCODER = json.JSONEncoder(separators=(",", ":"))


class SampleColumns(NamedTuple):
    """A block of samples, with the addresses and stack nodes that they are the first to use."""

    tally: Column
    pause_length_steps: Column
    pause_counts: Column
    address_steps: Column
    address_modules: Column
    address_functions: Column
    address_files: Column
    address_lines: Column
    node_distances: Column
    node_addresses: Column
    time_steps: Column
    weights: Column
    contexts: Column
    stacks: Column
    memory_changes: Column = array("Q")
    states: Column = array("Q")
    await_stacks: Column = array("Q")
    await_ends: Column = array("Q")
    stalls: Column = array("Q")


def pack_context(thread: int, event: int, idle: bool, end: int) -> int:
    return thread << 16 | event << 8 | end << 1 | idle


def unpack_context(context: int) -> tuple[int, int, bool, int]:
    return context >> 16, context >> 8 & 0xFF, bool(context & 1), context >> 1 & 0x7F


def with_await_stacks(block: SampleColumns) -> tuple[Column, Column]:
    """Its contexts and stacks, with those of the await stack wherever a sample has one."""
    rows = zip(block.contexts, block.await_stacks, block.await_ends, strict=True)
    contexts = [
        packed & ~0xFE | (end & 0x7F) << 1 if node else packed for packed, node, end in rows
    ]
    pairs = zip(block.await_stacks, block.stacks, strict=True)
    return array("Q", contexts), array("Q", [node or physical for node, physical in pairs])


def tally_figures(tally: Tally) -> Column:
    return array("Q", [max(getattr(tally, name), 0) for name in TALLY_FIGURES])


def state_figures(tally: Tally) -> Column:
    size = len(StateTally._fields)
    vcpus = max(tally.states, default=-1) // size + 1
    return array("Q", [tally.states[index] for index in range(vcpus * size)])


def read_samples(payload: bytes) -> SampleColumns:
    """Columns and tally figures that a later release added are left out."""
    block = SampleColumns(*columns.unpack(payload)[: len(SampleColumns._fields)])
    if not (
        len(block.tally) >= len(TALLY_FIGURES)
        and len(block.pause_length_steps) == len(block.pause_counts)
        and len(set(map(len, block[3:8]))) == 1
        and len(block.states) % len(StateTally._fields) == 0
        and len(block.node_distances) == len(block.node_addresses)
        and len(block.time_steps) == len(block.weights) == len(block.contexts) == len(block.stacks)
        and len(block.await_stacks) == len(block.await_ends)
        and {len(block.await_stacks), len(block.stalls)} <= {0, len(block.stacks)}
    ):
        raise ValueError("its columns differ in length")
    return block


def to_json(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def from_json(payload: bytes) -> Any:
    try:
        return json.loads(payload)
    except RecursionError as error:
        raise ValueError("a block is nested too deeply") from error


def read_header(payload: bytes) -> Header:
    stored = from_json(payload)
    values: dict[str, Any] = {}
    for field in fields(Header):
        if field.name not in stored and field.default is not MISSING:
            continue
        value = stored[field.name]
        if isinstance(field.default, tuple):
            values[field.name] = tuple(_checked(text, str, field.name) for text in value)
        else:
            values[field.name] = _checked(value, field.type, field.name)
    header = Header(**values)
    if not (0 <= header.started < 2**63 and header.events):
        raise ValueError("the header has no valid start or no events")
    counts = (header.id, header.frequency, header.vcpus, header.host_cpus)
    if not all(0 <= count < 2**32 for count in counts) or len(header.events) > 256:
        raise ValueError("a number in the header is out of range")
    return header


def read_module(payload: bytes) -> ModuleInfo:
    stored = from_json(payload)
    known = ModuleInfo.__annotations__.items()
    module = ModuleInfo(**{k: _checked(stored[k], kind, k) for k, kind in known if k in stored})
    if not 0 <= module.start <= module.end:
        raise ValueError("a module ends before it starts")
    return module


def read_function(row: bytes) -> Function:
    function = Function(*from_json(row)[: len(Function._fields)])
    if tuple(map(type, function)) != (str, str, int, int, str, int, str, str, str):
        raise ValueError("a function is malformed")
    return function


def read_file(row: bytes) -> str:
    return _checked(from_json(row), str, "a file")


def read_lines(row: bytes) -> tuple[int, int, tuple[Line, ...]]:
    """The number of a module, an address, and its lines."""
    module, address, chain, *_ = from_json(row)
    lines = tuple(Line(*line[:3]) for line in chain[-MAX_INLINED:])
    if any(tuple(map(type, line)) != (str, str, int) for line in lines):
        raise ValueError("a source line is malformed")
    return module, address, lines


def _checked(value: Any, kind: Any, name: str) -> Any:
    if type(value) is not kind or (kind is int and abs(value) > 2**64):
        raise ValueError(f"{name} is not a valid {kind.__name__}")
    return value
