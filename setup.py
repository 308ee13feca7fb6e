"""Compiles every module whose first line is a Cython directive, into one wheel for all Pythons."""

import os
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGES = ("agent", "hypercall", "sim", "symbolize")
# These releases' headers return True and False without a new reference, whichever version is asked
# for (CPython's gh-134989). What they compile would corrupt the memory of Python 3.11.
OLDEST_MINOR = 12 if (3, 12) <= sys.version_info < (3, 13, 5) else 11
# This is where a wheel is built. An editable install would compile again in a temporary folder.
BUILD_LIB = f"build/lib.{sysconfig.get_platform()}-{sys.implementation.cache_tag}"

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        define_macros=[("Py_LIMITED_API", f"0x03{OLDEST_MINOR:02X}0000")],
        # Each Python's headers include fewer of C's, and a missing one must not go unnoticed.
        extra_compile_args=["-O2", "-g0", "-Werror=implicit-function-declaration"],
        py_limited_api=True,
    )
    for package in PACKAGES
    for source in sorted(Path(package).rglob("*.py"))
    if source.read_bytes().startswith(b"# cython:")
]

# Nothing inspects a compiled function or pickles a compiled class, and the code for that would be
# half of what the C compiler has to do.
DIRECTIVES = {"binding": False, "auto_pickle": False}

# Cython's worker processes may import this file.
if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    setup(
        ext_modules=cythonize(
            extensions, build_dir="build/cython", nthreads=cores, compiler_directives=DIRECTIVES
        ),
        options={
            "bdist_wheel": {"py_limited_api": f"cp3{OLDEST_MINOR}"},
            "build_ext": {"build_lib": BUILD_LIB, "parallel": cores},
        },
    )
