"""One finding of `doctor`."""

from typing import NamedTuple


class Check(NamedTuple):
    ok: bool | None
    """None for something that is not there, but that sampling does not need."""
    subject: str
    finding: str
    advice: str = ""
