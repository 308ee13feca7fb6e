"""Runs a session into its outputs, and tells the user what came of it."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from agent.base.errors import AgentError
from agent.cli.attach import Session
from agent.cli.messages import say, warn
from agent.cli.outputs import Outputs
from agent.cli.status import StatusLine
from agent.formats import FORMATS, RECORDING, Options
from agent.profile.advice import usual_rate
from agent.profile.figures import percent
from agent.profile.model import Profile
from agent.recording.sink import Tee

_TOP_FUNCTIONS = 10
_TOLERABLE_PAUSED_SHARE = 0.10
_GENTLE_PAUSED_SHARE = 0.05
_TITLES = {RECORDING: "Recording", "html": "Flame graph"}


def record(
    session: Session, outputs: Outputs, stopping: Callable[[], bool], shares_terminal: bool
) -> Profile:
    """With `shares_terminal`, a command that we launched is using it, so we keep off it."""
    lines = [StatusLine(h, shares_terminal or i > 0) for i, h in enumerate(session.headers)]
    for header in session.headers:
        for note in header.notes:
            warn(note)
    try:
        with ExitStack() as files:
            writers = outputs.open(session.headers, files)
            sinks = [Tee(*group, line) for group, line in zip(writers, lines, strict=True)]
            try:
                session.run(sinks, stopping)
            finally:
                lines[0].erase()
            if not shares_terminal:
                session.say_endings()
            return outputs.finish()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise AgentError(_write_failure(error, outputs.kept)) from error


def summarise(
    profile: Profile,
    outputs: Outputs,
    idle: bool,
    shares_terminal: bool,
    rows: int = _TOP_FUNCTIONS,
) -> None:
    taken = shares_terminal or outputs.uses_standard_output
    stream = (sys.stderr if taken else sys.stdout).buffer
    # The files are safe by now, whether or not anyone still reads this.
    with contextlib.suppress(OSError):
        if not outputs.prints_table:
            FORMATS["text"].write(profile, stream, Options(idle=idle, limit=rows))
        stream.flush()
    say("")
    for format_name, path in outputs.kept:
        say(f"{_TITLES.get(format_name, format_name)}: {path}")
    tally = profile.tally
    if tally.ticks and tally.paused_share > _TOLERABLE_PAUSED_SHARE:
        rate = usual_rate(tally.rate * _GENTLE_PAUSED_SHARE / tally.paused_share)
        expected = tally.paused_share * rate / tally.rate
        advice = (
            f"Try --freq {rate}, which would make that about {percent(expected)}."
            if expected < _TOLERABLE_PAUSED_SHARE
            else "Each pause was so long that no useful rate would do. See if dom0 is short of CPU."
        )
        warn(f"sampling held the target for {percent(tally.paused_share)} of the time. {advice}")


def _write_failure(error: OSError, kept: Sequence[tuple[str, Path]]) -> str:
    recordings = [str(path) for kind, path in kept if kind == RECORDING]
    saved = f" What was written so far is in {', '.join(recordings)}." if recordings else ""
    return f"the run stopped: {error.strerror or error}. The target runs on.{saved}"
