"""Remembers where a daemon's outbox is, for a next one that is given another directory."""

import hashlib
import logging
import os
from collections.abc import Collection
from pathlib import Path

from agent.base.folders import make_exclusive

log = logging.getLogger(__name__)


class LastDirectories:
    """`state` is the default directory, which the unit may write whatever `directory` says.

    Each configuration file has its own entry, since two daemons may push to different servers.
    """

    def __init__(self, state: Path, config: Path) -> None:
        digest = hashlib.sha256(os.fsencode(config.absolute())).hexdigest()
        self._file = state / f"outbox-{digest[:16]}.paths"

    def read(self) -> list[Path]:
        try:
            content = self._file.read_bytes()
            make_exclusive(self._file.parent, 0o700)
        except OSError:
            return []
        return [Path(os.fsdecode(path)) for path in content.split(b"\0") if path]

    def write(self, directories: Collection[Path]) -> None:
        paths = sorted({directory.absolute() for directory in directories})
        if paths == self.read():
            return
        draft = self._file.with_suffix(".tmp")
        try:
            make_exclusive(self._file.parent, 0o700)
            draft.write_bytes(b"\0".join(map(os.fsencode, paths)))
            draft.replace(self._file)
        except OSError as error:
            log.warning(
                "Cannot write %s: %s. Windows that wait to be pushed will follow a new `directory` "
                "at a reload, but not at a restart",
                self._file,
                error.strerror,
            )
