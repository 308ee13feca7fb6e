"""Why a walk stopped."""

from enum import IntEnum


class End(IntEnum):
    """Recordings store these numbers: add to them, and never reuse one."""

    ROOT = 0
    NO_RULE = 1
    UNREADABLE = 2
    BAD_RETURN = 3
    TOO_DEEP = 4
    NO_PROGRESS = 5
    UNSUPPORTED_RULE = 6
    LEAF_ONLY = 7
    NO_WAITER = 8
    """Only an await stack ends so."""

    @property
    def reason(self) -> str:
        """The words shown in a `[truncated: REASON]` frame."""
        return _REASONS[self]


_REASONS = {
    End.ROOT: "complete",
    End.NO_RULE: "no unwind information",
    End.UNREADABLE: "unreadable stack",
    End.BAD_RETURN: "implausible return address",
    End.TOO_DEEP: "too deep",
    End.NO_PROGRESS: "stack loops",
    End.UNSUPPORTED_RULE: "unsupported unwind rule",
    End.LEAF_ONLY: "leaf only",
    End.NO_WAITER: "unreadable waiter",
}
