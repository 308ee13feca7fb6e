import sys
from typing import NamedTuple

import pytest

from agent.cli.main import main


class Result(NamedTuple):
    status: int
    data: bytes
    errors: str

    @property
    def output(self):
        return self.data.decode()


@pytest.fixture
def agent(tmp_path, monkeypatch, capfdbinary):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["unikprof-agent", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        data, errors = capfdbinary.readouterr()
        if isinstance(ended.value.code, str):
            return Result(1, data, f"{errors.decode()}{ended.value.code}\n")
        return Result(ended.value.code or 0, data, errors.decode())

    return run
