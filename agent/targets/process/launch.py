"""Runs a command as our child, which starts only once the sampler is ready for it."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NoReturn

from agent.base.errors import AgentError
from agent.supervise.worker import shared_integer
from agent.targets.process.process import Process
from symbolize.errors import ImageError
from symbolize.image import open_image

_PR_SET_PTRACER = 0x59616D61
_CANNOT_EXECUTE = 126
# Python ignores these as it starts.
_RESTORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
_LISTED_LIBRARY = re.compile(rb"(/.*) \(0x\w+\)$", re.M)


class Command(Process):
    def __init__(self, argv: Sequence[str]) -> None:
        self.program = _find_program(argv[0])
        child_start_pipe, self._start_pipe = os.pipe()
        self._error_pipe, child_error_pipe = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        pid = os.fork()
        if pid == 0:
            os.close(self._start_pipe)
            _exec_when_started(self.program, argv, child_start_pipe, child_error_pipe, mask)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(child_start_pipe)
        os.close(child_error_pipe)
        # If it were ignored, the command's exit status would be thrown away.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        super().__init__(pid)
        self.name = Path(argv[0]).name
        self._started = shared_integer()

    def descriptors(self) -> Collection[int]:
        return [*super().descriptors(), self._start_pipe, self._error_pipe]

    def begin_sampling(self) -> None:
        """Returns once the command has replaced our child."""
        super().begin_sampling()
        with contextlib.suppress(BrokenPipeError):
            os.write(self._start_pipe, b"!")
        if failure := os.read(self._error_pipe, 256):
            raise AgentError(f"cannot run {self.program}: {failure.decode()}")
        self._started[0] = True

    def is_running(self) -> bool:
        return bool(self._started[0]) and not self.has_ended()

    def wait(self) -> None:
        """Until it has ended. A command that has not started yet never will."""
        os.close(self._start_pipe)
        os.close(self._error_pipe)
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    def reap(self) -> int:
        """The exit status, or minus the number of the signal that killed it."""
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def expected_files(self) -> list[Path]:
        """The program, and the libraries that its loader says it needs."""
        try:
            section = open_image(self.program).section(".interp")
        except ImageError:
            return []
        loader = os.fsdecode(section.data.rstrip(b"\0")) if section else ""
        listing = b""
        if Path(loader).name.startswith("ld-"):
            with contextlib.suppress(OSError):
                listing = subprocess.run(
                    [loader, "--list", self.program.resolve()],
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                ).stdout
        return [self.program, *map(Path, map(os.fsdecode, _LISTED_LIBRARY.findall(listing)))]


def _find_program(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found)
    if "/" in name and Path(name).exists():
        raise AgentError(f"cannot run {name}: it is not an executable file")
    advice = f". For the file in this folder, write ./{name}" if Path(name).is_file() else ""
    raise AgentError(f"cannot run {name}: no such command{advice}")


def _exec_when_started(
    program: Path, argv: Sequence[str], start_pipe: int, error_pipe: int, mask: Collection[int]
) -> NoReturn:
    """Restores the state in which the agent was started, waits for the sampler, and execs."""
    try:
        # Yama lets only ancestors trace, and the sampler is a sibling. This covers descendants.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getppid()), 0, 0, 0)
        for number in signal.valid_signals():
            if number in _RESTORED_SIGNALS or callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        # Not os.environ, to which Python may have added LC_CTYPE.
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        environment = dict(entry.split(b"=", 1) for entry in entries if b"=" in entry[1:])
        if os.read(start_pipe, 1):
            os.execve(program, list(argv), environment)
    except OSError as error:
        os.write(error_pipe, _explain(error, program).encode())
    finally:
        os._exit(_CANNOT_EXECUTE)


def _explain(error: OSError, program: Path) -> str:
    if isinstance(error, FileNotFoundError) and program.exists():
        return "its interpreter or loader is missing"
    return error.strerror or "it failed to start"
