"""A guest at one instruction, cut down to what building its rules and walking its stack need."""

import json
import struct
from dataclasses import asdict, dataclass
from pathlib import Path

from symbolize.elf.headers import SectionData
from symbolize.unwind.inputs import TableInputs
from symbolize.unwind.walker import Walker
from tests.symbolize.unwind.support import memory_of, table_of

FOLDER = Path(__file__).with_name("snapshots")


@dataclass
class Snapshot:
    """Addresses and bytes are in hex. `text`, `eh_frame` and `memory` map addresses to bytes."""

    frames: list[str]  # the true stack: each address, then its symbol for the reader
    registers: str
    image_size: int
    text: dict[str, str]
    eh_frame: dict[str, str]
    memory: dict[str, str]

    @classmethod
    def load(cls, name):
        return cls(**json.loads((FOLDER / f"{name}.json").read_text()))

    def save(self, name):
        (FOLDER / f"{name}.json").write_text(json.dumps(asdict(self), indent=1) + "\n")

    def expected(self):
        return [int(frame.split()[0], 16) for frame in self.frames]

    def walker(self):
        start, text = _join(_decode(self.text), bytes)
        inputs = TableInputs(
            start,
            text,
            eh_frame=SectionData(*_join(_decode(self.eh_frame), _empty_entry)),
            image_size=self.image_size,
        )
        return Walker([(table_of(inputs), 0)])

    def walk(self, walker):
        values = [int(value, 16) for value in self.registers.split()]
        return walker.walk(memory_of(_decode(self.memory)), values)


def encode(pieces):
    return {f"{address:x}": data.hex() for address, data in sorted(pieces.items())}


def _decode(pieces):
    return {int(address, 16): bytes.fromhex(data) for address, data in pieces.items()}


def _empty_entry(size):
    return struct.pack("<I", size - 4) + bytes(size - 4)


def _join(pieces, filler):
    """The first address, and all the pieces at their distances from it. They may overlap."""
    start, joined = min(pieces), bytearray()
    for address, data in pieces.items():
        if (gap := address - start - len(joined)) > 0:
            joined += filler(gap)
        joined[address - start : address - start + len(data)] = data
    return start, bytes(joined)
