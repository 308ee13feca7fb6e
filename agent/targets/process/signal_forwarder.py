"""Passes our signals on to a command, unless it got them too.

Ctrl-C, a hang-up and `kill -- -GROUP` reach our whole process group, whereas `kill PID` reaches us
alone, and the receiver cannot tell which it was. So the group gets a sentinel process that blocks
every signal: what is pending there was sent to the whole group.
"""

import os
import shutil
import signal
import subprocess

from agent.targets.process.status import read_status

_ALSO_FORWARDED = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class SignalForwarder:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.is_open = True
        self._sentinel = _start_sentinel()
        self._sent_to_group = 0
        self._previous = {
            number: signal.signal(number, lambda number, _: self.forward(number))
            for number in _ALSO_FORWARDED
            if signal.getsignal(number) != signal.SIG_IGN
        }

    def forward(self, number: int) -> None:
        if not self.is_open:
            return
        if pending := int(read_status(self._sentinel.pid).get("ShdPnd", "0"), 16):
            # Nothing clears a blocked signal, so the next one needs a new sentinel.
            self._sent_to_group |= pending
            used, self._sentinel = self._sentinel, _start_sentinel()
            used.kill()
            used.communicate()
        bit = 1 << number - 1
        already_received = self._sent_to_group & bit and os.getpgid(self._pid) == os.getpgrp()
        self._sent_to_group &= ~bit
        if not already_received:
            os.kill(self._pid, number)

    def close(self) -> None:
        """Must come before the command is reaped, since its id is then free for another."""
        self.is_open = False
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        self._sentinel.kill()
        self._sentinel.communicate()


def _start_sentinel() -> "subprocess.Popen[bytes]":
    """It ends by itself if we die, since its input then does."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        return subprocess.Popen(
            [shutil.which("cat", path=os.defpath) or "cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
