"""Debian packages of any suite, unpacked under build/ with nothing installed on the host."""

import os
from collections.abc import Iterable
from pathlib import Path

from tests.cache import cached, run_tool

_SHELL_PACKAGES = ("base-files", "dash", "coreutils")
_ENTER = 'mount --bind "$1" "$0/usr/src" && shift && exec unshare --root="$0" --wd=/usr/src "$@"'


def tree(suite: str, packages: Iterable[str]) -> Path:
    """Return a root folder with the packages and their dependencies. No package script has run."""
    include = ",".join(sorted(set(packages)))

    def extract(folder: Path) -> None:
        mode = "--mode=chrootless" if os.geteuid() else "--mode=root"
        # To delete the package lists, apt would read them all once more.
        skip = "--skip=cleanup/apt/lists"
        options = "--variant=extract", "--format=directory", mode, skip, f"--include={include}"
        run_tool("mmdebstrap", *options, suite, folder)

    return cached(f"debian/{suite}", [include], extract)


def chroot(suite: str, packages: Iterable[str]) -> Path:
    """Return a tree in which the packages' programs can run, through `command_in`."""
    return tree(suite, [*packages, *_SHELL_PACKAGES])


def command_in(root: Path, workdir: Path, *command: str | Path) -> list[str]:
    """Return the argv that runs a command in a chroot, with `workdir` as its working folder."""
    namespaces = ["unshare", "--map-root-user", "--mount"]
    return [*namespaces, "sh", "-c", _ENTER, str(root), str(workdir), *map(str, command)]
