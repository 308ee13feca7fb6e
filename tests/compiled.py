"""Compiles the Cython modules that only tests use, each on its first use."""

import importlib.util
import shutil
import sys

from tests.cache import REPOSITORY, cached, run_tool


def import_compiled(source, pattern):
    """`pattern` matches the names of the unwinder's .pxd files that the module depends on."""

    def fill(folder):
        shutil.copy(source, folder)
        cythonize = (sys.executable, "-m", "Cython.Build.Cythonize", "--inplace", source.name)
        run_tool("env", f"PYTHONPATH={REPOSITORY}", *cythonize, cwd=folder)

    declarations = sorted((REPOSITORY / "symbolize/unwind").rglob(pattern))
    (library,) = cached(source.stem, [source, sys.version, *declarations], fill).glob("*.so")
    spec = importlib.util.spec_from_file_location(source.stem, library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
