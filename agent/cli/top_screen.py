"""Draws `top`, and reads its keys."""

import os
import select
import sys
import termios
import tty
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from agent.base.text import printable
from agent.base.units import SECOND
from agent.formats.text_table import GAP, pad_cells
from agent.profile.figures import length_of_time, percent, share
from agent.profile.live import LiveTotals
from agent.profile.memory.series import Series
from agent.profile.memory.words import memory_line
from agent.profile.tables import Entry
from agent.recording.facts import Batch, Header
from agent.recording.memory import EXEC, MemoryReading
from agent.recording.modules import Module

_PLAIN_ROWS = 15
_PLAIN_WIDTH = 200
_BAR_WIDTH = 12
_MAX_READINGS = 4000
_SORT_KEYS = {"s": "self", "t": "total"}


class Screen:
    """A sink. With no `live` display it prints a table each second."""

    def __init__(
        self, header: Header, span: int, sort: str, console: Console, awaited: bool = False
    ) -> None:
        self.live: Live | None = None
        self.reads_keys = False
        self._header = header
        self._notes = list(header.notes)
        self._totals = LiveTotals([], span, awaited)
        self._sort = sort
        self._console = console
        self._time_since_print = self._elapsed = 0
        self._span = span
        self._reading: MemoryReading | None = None
        self._memory: deque[tuple[int, MemoryReading]] = deque(maxlen=_MAX_READINGS)

    def add_module(self, module: Module) -> None:
        self._totals.add_module(module)

    def add_facts(self, kind: str, value: object) -> None:
        if kind == "note" and value not in self._notes:
            self._notes.append(str(value))
            self._time_since_print += 1
        elif isinstance(value, MemoryReading):
            self._reading = value
        elif kind == EXEC:
            self._reading = None
            self._memory.clear()

    def add(self, batch: Batch) -> None:
        self._totals.add(batch)
        self._elapsed += batch.tally.duration
        if self._reading:
            self._memory.append((self._elapsed, self._reading))
            while self._memory[0][0] < self._elapsed - self._span:
                self._memory.popleft()
        self._time_since_print += batch.tally.duration
        if self.live:
            self.live.update(self._draw(self._console.height, keys=self.reads_keys), refresh=True)
        elif self._time_since_print >= SECOND and self._totals.tally.ticks:
            self.print()

    def print(self) -> None:
        """Leaves the table on the terminal, unless it is there already."""
        if self._time_since_print:
            self._time_since_print = 0
            self._console.print(self._draw(_PLAIN_ROWS + 5, keys=False), "")

    def wants_to_quit(self) -> bool:
        if not self.reads_keys or not select.select([sys.stdin], [], [], 0)[0]:
            return False
        keys = os.read(sys.stdin.fileno(), 64).decode(errors="ignore").lower()
        for key in keys:
            self._sort = _SORT_KEYS.get(key, self._sort)
        return "q" in keys

    def _draw(self, height: int, keys: bool) -> Group:
        entries = self._totals.entries(self._sort)
        sampled = sum(entry.self_weight for entry in entries)
        title = Text(printable(self._header.name), "bold")
        if self._header.simulated:
            title.append(" (simulated)")
        if keys:
            title.append("   s: by self   t: by total   q: quit", "dim not bold")
        notes = [Text(printable(note), "yellow") for note in self._notes]
        if not (entries or self._totals.idle_time):
            return Group(title, Text("Waiting for a sample."), *notes)
        lines = [title, Text(self._status_line(sampled)), *self._memory_line(), *notes, Text()]
        if not entries:
            return Group(*lines, Text("The target was idle in every sample."))
        taken = sum(len(line.wrap(self._console, self._console.width)) for line in lines)
        return Group(*lines, *self._table(entries[: max(height - taken - 1, 1)], sampled))

    def _status_line(self, sampled: int) -> str:
        tally, idle = self._totals.tally, self._totals.idle_time
        return (
            f"Shares of {length_of_time(sampled)} of CPU time in the last "
            f"{length_of_time(tally.duration)}: {tally.rate:.0f} Hz, "
            f"{tally.missed_ticks:,} ticks missed, "
            f"{percent(share(idle, idle + tally.cpu_time))} idle, "
            f"paused {percent(tally.paused_share)}"
        )

    def _memory_line(self) -> list[Text]:
        if not self._memory:
            return []
        (start, first), (end, last) = self._memory[0], self._memory[-1]
        return [Text(memory_line(Series(self._header, [start, end], [first, last])))]

    def _table(self, entries: list[Entry], sampled: int) -> list[Text]:
        rows = [["Self", "Total", "", "Function"]]
        sort_column = 1 if self._sort == "total" else 0
        for entry in entries:
            shares = [share(weight, sampled) for weight in (entry.self_weight, entry.total_weight)]
            bar = "#" * round(_BAR_WIDTH * shares[sort_column])
            rows.append([*map(percent, shares), bar, printable(entry.frame.name)])
        headings, *body = pad_cells(rows, ">><<", min_widths=(0, 0, _BAR_WIDTH))
        styles = ["", "", "red", ""]
        styles[sort_column] = "bold"
        return [_row(headings, ["underline"] * 4), *(_row(cells, styles) for cells in body)]


def _row(cells: list[str], styles: list[str]) -> Text:
    """One line, which is cut where the screen ends."""
    line = Text(" ", no_wrap=True, overflow="ellipsis")
    for cell, style in zip(cells, styles, strict=True):
        line.append(cell, style).append(GAP)
    line.rstrip()
    return line


@contextmanager
def open_screen(
    header: Header, span: int, sort: str, keyboard: bool, awaited: bool
) -> Iterator[Screen]:
    console = Console(width=None if sys.stdout.isatty() else _PLAIN_WIDTH)
    screen = Screen(header, span, sort, console, awaited)
    with ExitStack() as terminal:
        if console.is_terminal:
            display = Live(console=console, screen=True, auto_refresh=False)
            screen.live = terminal.enter_context(display)
            if keyboard and sys.stdin.isatty():
                mode = termios.tcgetattr(sys.stdin)
                terminal.callback(termios.tcsetattr, sys.stdin, termios.TCSAFLUSH, mode)
                tty.setcbreak(sys.stdin)
                screen.reads_keys = True
        yield screen
    screen.print()
