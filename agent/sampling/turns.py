"""Follows a thread's samples through the turns of Lwt's event loop."""

from agent.recording.facts import Waiters
from symbolize.ocaml.lwt.state import LwtState
from symbolize.unwind.end import End

# Two samples may agree by chance, when the collector moves a promise between them.
_FEWEST_SAMPLES = 3
_ROOT = int(End.ROOT)


class Turns:
    def __init__(self) -> None:
        self._last: LwtState | None = None
        self._started = self._samples = 0

    @property
    def is_under_way(self) -> bool:
        return self._last is not None

    def read(self, time: int, end: int, lwt: bytes, period: int) -> tuple[Waiters | None, int]:
        """A busy sample's `waiters` and `stall`. `lwt` is its `LwtState`, or empty."""
        if not lwt:
            # A truncated stack does not show whether the turn goes on, but the next one will.
            if end == _ROOT:
                self._last = None
            return None, 0
        state = LwtState.unpack(lwt)
        waiters = Waiters(state.wakers, state.end, state.functions) if state.wakers else None
        if not state.place:
            return waiters, 0
        if not (self._last and state.continues(self._last)):
            # Half a period at each end is what the samples miss, on average.
            self._started, self._samples = time - period, 0
        self._last = state
        self._samples += 1
        return waiters, max(time - self._started, 0) if self._samples >= _FEWEST_SAMPLES else 0
