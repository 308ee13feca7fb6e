"""Rules written by hand, for code whose CFI is wrong or missing. rule.pxd has the packed form."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

Register = IntEnum(
    "Register", "RAX RDX RCX RBX RSI RDI RBP RSP R8 R9 R10 R11 R12 R13 R14 R15 RIP", start=0
)


class Kind(Enum):
    CALL = auto()
    JUMP = auto()
    LOST_RAISE = auto()
    ROOT = auto()
    UNKNOWN = auto()


class Frame(NamedTuple):
    """The CFA is `base`, replaced by the word at it plus each of `loads` in turn, plus `offset`."""

    offset: int = 8
    base: int = Register.RSP
    loads: tuple[int, ...] = ()
    kind: Kind = Kind.CALL
    saved: tuple[tuple[int, int], ...] = ()  # (register, offset from the CFA)
    rip_in: int | None = None  # a register, if the caller's rip is not just below the CFA
    details: tuple[int, ...] = ()  # for a LOST_RAISE


class Span(NamedTuple):
    start: int
    end: int
    frame: Frame
