"""Stages unikprof and its tests as dom0 will see them, from a wheel or from the work tree."""

import shutil
import sys
import sysconfig
import tomllib
from collections.abc import Iterator
from pathlib import Path

from tests.cache import REPOSITORY, cached, run_tool
from tests.lab.image import TESTS_HOME, compile_bytecode, pip_install
from tests.lab.releases import Release

PACKAGES = ("agent", "hypercall", "sim", "symbolize")


def build_wheel() -> Path:
    """Return a wheel of the work tree. It is built in a copy, so no deleted module gets in."""
    top_level = [REPOSITORY / name for name in ("pyproject.toml", "setup.py", "README.md")]
    sources = [path for path in _files(*PACKAGES) if path.suffix != ".so"]
    sources += [*top_level, *REPOSITORY.glob("LICENSE*"), *REPOSITORY.glob("MANIFEST.in")]

    def build(folder: Path) -> None:
        copy = folder / "source"
        _copy(sources, copy)
        _reuse_compiled_modules(sources, copy)
        run_tool(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, copy)
        shutil.rmtree(copy)

    names = [path.relative_to(REPOSITORY).as_posix() for path in sources]
    return next(cached("wheel/unikprof", [*names, *sources], build).glob("*.whl"))


def _reuse_compiled_modules(sources: list[Path], copy: Path) -> None:
    """The files keep their times, so the build compiles only what has changed since."""
    built = REPOSITORY / f"build/lib.{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
    names = [path.relative_to(REPOSITORY) for path in sources if path.suffix == ".py"]
    outputs = [REPOSITORY / "build/cython" / name.with_suffix(".c") for name in names]
    outputs += [built / name.with_suffix(".abi3.so") for name in names]
    _copy([path for path in outputs if path.exists()], copy)


def stage(release: Release, root: Path, wheel: Path | None) -> None:
    """Fill `root` with the files to lay over dom0's own. With no wheel, take the work tree's."""
    site = root / release.site_packages.lstrip("/")
    if wheel:
        pip_install(release, site, "--no-deps", wheel)
    else:
        _copy(list(_files(*PACKAGES)), site)
    _copy([REPOSITORY / "pyproject.toml", *_files("tests")], root / TESTS_HOME.lstrip("/"))
    _write_scripts(root / "usr/local/bin")
    compile_bytecode(release, root)


def _write_scripts(folder: Path) -> None:
    """pip's own scripts would name the host's Python."""
    folder.mkdir()
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    for name, entry_point in project["scripts"].items():
        module, function = entry_point.split(":")
        script = folder / name
        script.write_text(
            f"#!/usr/bin/python3\nfrom {module} import {function}\n"
            f"if __name__ == '__main__':\n    raise SystemExit({function}())\n"
        )
        script.chmod(0o755)


def _files(*folders: str) -> Iterator[Path]:
    for folder in folders:
        for path in sorted((REPOSITORY / folder).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path


def _copy(files: list[Path], root: Path) -> None:
    for path in files:
        target = root / path.relative_to(REPOSITORY)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)
