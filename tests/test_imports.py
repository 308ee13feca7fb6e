"""Imports go one way between the packages."""

import ast

import pytest

from tests.cache import REPOSITORY

ALLOWED = {
    "hypercall": set(),
    "symbolize": set(),
    "sim": {"hypercall"},
    "agent": {"hypercall", "sim", "symbolize"},
}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.removeprefix("cython.cimports.").partition(".")[0]


@pytest.mark.parametrize("package", ALLOWED)
def test_a_package_imports_only_those_below_it(package):
    forbidden = {*ALLOWED, "tests"} - ALLOWED[package] - {package}
    for path in (REPOSITORY / package).rglob("*.py"):
        assert not forbidden.intersection(imported_packages(path)), path
