"""How a guest ended, as a recording holds it."""

from typing import NamedTuple

from agent.recording.code import Line

DEATH = "death"
"""The kind of fact."""


class Death(NamedTuple):
    ending: str
    """Such as `crashed` or `shut down`."""
    cause: str = ""
    """Such as `a page fault in Server.parse`. Empty if that is not known."""
    backtrace: tuple[Line, ...] = ()
    """Of an uncaught exception, from where it was raised outwards."""
    stack: tuple[Line, ...] = ()
    """Of the vCPU that ended the guest, leaf first. Empty if the domain was gone by then."""

    @property
    def words(self) -> str:
        """What follows the guest's name."""
        ending = "was destroyed" if self.ending == "destroyed" else self.ending
        return f"{ending} on {self.cause}" if self.cause else ending

    @classmethod
    def of_fact(cls, value: object) -> "Death | None":
        """None for a malformed one."""
        import msgspec

        try:
            return msgspec.convert(value[: len(cls._fields)] if isinstance(value, list) else 0, cls)
        except msgspec.ValidationError:
            return None


def describe_line(line: Line) -> str:
    return f"{line.function}  at {line.file}:{line.line}" if line.file else line.function
