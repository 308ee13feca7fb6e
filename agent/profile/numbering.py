"""Gives each distinct value a small number."""

from collections.abc import Hashable
from typing import TypeVar

Value = TypeVar("Value", bound=Hashable)


class Numbering(dict[Value, int]):
    """Looking up a new value gives it the next number, so `list(self)` is the reverse table."""

    def __missing__(self, value: Value) -> int:
        number = self[value] = len(self)
        return number
