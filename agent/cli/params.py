"""Kinds of value that several commands take."""

from collections.abc import Callable

import click

from agent import units


class _Parsed(click.ParamType[int]):
    def __init__(self, name: str, parse: Callable[[str], int]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Parsed("time", units.parse_duration)
FREQUENCY = _Parsed("hz", units.parse_frequency)
