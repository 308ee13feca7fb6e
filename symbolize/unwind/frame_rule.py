"""Rules written by hand, for code whose CFI is wrong or missing. rule.pxd has the packed form."""

from enum import Enum, auto
from typing import NamedTuple

from symbolize.x86_64.registers import Register


class RuleKind(Enum):
    CALL = auto()
    JUMP = auto()
    SEARCH = auto()
    ROOT = auto()
    ORIGIN = auto()
    UNKNOWN = auto()


class FrameRule(NamedTuple):
    """The CFA is `base`, replaced by the word at it plus each of `loads` in turn, plus `offset`."""

    offset: int = 8
    base: int = Register.RSP
    loads: tuple[int, ...] = ()
    kind: RuleKind = RuleKind.CALL
    saved: tuple[tuple[int, int], ...] = ()  # (register, offset from the CFA)
    rip_in: int | None = None  # a register, if the caller's rip is not just below the CFA
    details: tuple[int, ...] = ()  # for a SEARCH


class RuleSpan(NamedTuple):
    start: int
    end: int
    frame: FrameRule
