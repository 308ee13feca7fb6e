"""Writes the unit, fitted to this installation, and a first configuration."""

import json
import stat
import sys
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path

import agent
from agent.base.errors import AgentError
from agent.base.folders import make_exclusive
from agent.service.config.reader import read_settings
from agent.service.config.settings import DEFAULT_DIRECTORY, DEFAULT_FILE
from agent.service.config.values import Texts

UNIT_NAME = "unikprof-agent"
UNIT_FILE = Path(f"/etc/systemd/system/{UNIT_NAME}.service")

_PACKAGED_PROGRAM = "/usr/bin/unikprof-agent"
_STATE_LINE = "StateDirectoryMode=0700\n"


def install(root: Path, domains: Sequence[str]) -> Iterator[str]:
    """Yields what was done."""
    config, unit = (_under_root(root, path) for path in (DEFAULT_FILE, UNIT_FILE))
    template = _template(UNIT_FILE.name)
    try:
        if unit.is_symlink() or (
            unit.exists() and _first_line(unit.read_text()) != _first_line(template)
        ):
            raise AgentError(f"{unit} is masked, or was not written by this command. Move it away")
        if config.exists():
            yield f"Kept {config}{', so --domain was not used' if domains else ''}."
        else:
            _write(config, _configuration(domains))
            yield f"Wrote {config}.{'' if domains else ' Name your guests there, under `domains`.'}"
        directory = read_settings(config).directory
        if not directory.is_relative_to(DEFAULT_DIRECTORY):
            make_exclusive(_under_root(root, directory), 0o700)
            lines = f"{_STATE_LINE}ReadWritePaths={_quoted(directory)}\n"
            template = template.replace(_STATE_LINE, lines)
        # -P keeps the working folder off the path, where a folder named `agent` would be run.
        program = f"{_quoted(Path(sys.executable))} -P -m agent"
        _write(unit, template.replace(_PACKAGED_PROGRAM, program))
    except PermissionError as error:
        if not error.filename:
            raise AgentError(f"cannot install the service: {error.strerror}") from error
        raise AgentError(f"cannot write {error.filename}. Run this with sudo") from error
    yield f"Wrote {unit}."


def unsafe_program() -> Path | None:
    """A folder of this installation that someone other than root can change, if there is one."""
    for place in (Path(agent.__file__), Path(sys.executable).parent):
        for path in (place.resolve(), *place.resolve().parents):
            status = path.stat()
            open_to_all = status.st_mode & stat.S_IWOTH and not status.st_mode & stat.S_ISVTX
            if status.st_uid != 0 or open_to_all:
                return path
    return None


def _configuration(domains: Sequence[str]) -> str:
    try:
        names = json.dumps(
            [name for domain in domains for name in Texts.parse(domain)], ensure_ascii=False
        )
    except ValueError:
        raise AgentError("--domain takes one name or pattern. Repeat it for more") from None
    return _template(DEFAULT_FILE.name).replace("\ndomains = []", f"\ndomains = {names}")


def _template(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _under_root(root: Path, path: Path) -> Path:
    return path if path.is_relative_to(root.absolute()) else root / path.relative_to("/")


def _quoted(path: Path) -> str:
    """As systemd.syntax(7) has it. A % would start a specifier."""
    text = json.dumps(str(path), ensure_ascii=False).replace("%", "%%")
    return text if " " in text or "\\" in text or "'" in text else text[1:-1]


def _write(path: Path, content: str) -> None:
    make_exclusive(path.parent, 0o755)
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(content, encoding="utf-8")
    draft.chmod(0o644)
    draft.replace(path)
