"""Compiles every module whose first line is a Cython directive, into one wheel for all Pythons."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PACKAGES = ("agent", "hypercall", "sim", "symbolize")
PYTHON_3_11 = "0x030B0000"

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        define_macros=[("Py_LIMITED_API", PYTHON_3_11)],
        extra_compile_args=["-O2", "-g0"],
        py_limited_api=True,
    )
    for package in PACKAGES
    for source in sorted(Path(package).rglob("*.py"))
    if source.read_bytes().startswith(b"# cython:")
]

setup(
    ext_modules=cythonize(extensions, build_dir="build/cython"),
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": True}},
)
