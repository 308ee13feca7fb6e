"""What `-o` and `--format` mean together, for `record`, `report` and `diff`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from agent.base.errors import AgentError
from agent.base.files import is_stream
from agent.formats import ENDINGS, FORMATS, RECORDING, format_for

STANDARD_OUTPUT = "-"


def is_standard_output(output: str | None) -> bool:
    return output in (STANDARD_OUTPUT, "/dev/stdout")


def choose_format(output: str, asked: str | None, known: Sequence[str]) -> str:
    """A stream with no ending to go by gets the first format in `known`.

    Refuses now what would otherwise fail only when the work is done.
    """
    if is_standard_output(output):
        name = asked or known[0]
        binary = name == RECORDING or (name in FORMATS and FORMATS[name].binary)
        if binary and sys.stdout.isatty():
            raise AgentError(f"{name} is not for a terminal. Pipe it, or name a file with -o")
        return name
    _check_place(output)
    by_ending = format_for(output)
    if by_ending == RECORDING and asked not in (None, RECORDING):
        raise AgentError(f"{ENDINGS[RECORDING][0]} is for recordings. Give {asked} another ending")
    if asked or (is_stream(Path(output)) and by_ending is None):
        return asked or known[0]
    if by_ending is None or by_ending not in known:
        endings = ", ".join(ENDINGS[name][0] for name in known)
        raise AgentError(
            f"cannot tell the format of {output}. Give --format, or end it in {endings}"
        )
    return by_ending


def _check_place(output: str) -> None:
    if not output:
        raise AgentError("-o is empty. Name a file")
    if output.endswith("/") or Path(output).is_dir():
        raise AgentError(f"{output} is a folder. Name a file in it")
    if not Path(output).absolute().parent.is_dir():
        raise AgentError(f"cannot create {output}: its folder does not exist")
