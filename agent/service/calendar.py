"""Turns the host's clock, which only counts, into dates."""

import time

from hypercall.transport import Transport


class Calendar:
    def __init__(self, clock: Transport) -> None:
        self._clock = clock
        self._offset = 0

    def unix_time(self, moment: int) -> int:
        """Follows the system's date when that is set. Simulated time may run ahead of it."""
        offset = time.time_ns() - self._clock.now()
        self._offset = max(offset, self._offset) if self._clock.simulated else offset
        return moment + self._offset

    def now(self) -> int:
        return self.unix_time(self._clock.now())
