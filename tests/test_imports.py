"""Imports go one way: between the packages, and between the parts of each, at every depth."""

import ast
import re
from collections import defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.cache import REPOSITORY

ALLOWED = {
    "hypercall": set(),
    "symbolize": set(),
    "sim": {"hypercall"},
    "agent": {"hypercall", "sim", "symbolize"},
}
AGENT_LAYERS = [
    *("base", "recording", "supervise", "sampling", "targets", "capture"),
    *("profile", "formats", "service", "cli", "__main__"),
]


def name_of(path):
    return path.relative_to(REPOSITORY).with_suffix("").parts


def names_in(path):
    """Every import counts, be it lazy, only for types, or Cython's."""
    if path.suffix == ".pxd":
        yield from re.findall(r"^(?:from|cimport) ([\w.]+)", path.read_text(), re.MULTILINE)
        return
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@cache
def imports():
    """Pairs of importer and imported module, as tuples. A package's own code is its `__init__`."""
    files = [
        path
        for package in (*ALLOWED, "tests")
        for path in (REPOSITORY / package).rglob("*")
        if path.suffix in (".py", ".pxd")
    ]
    modules, pairs = set(map(name_of, files)), set()
    for path in files:
        for name in names_in(path) if name_of(path)[0] in ALLOWED else ():
            parts = tuple(name.removeprefix("cython.cimports.").split("."))
            candidates = [(*parts, "__init__"), parts, parts[:-1], (*parts[:-1], "__init__")]
            if imported := next((each for each in candidates if each in modules), None):
                pairs.add((name_of(path), imported))
    return pairs


def cycle_among_siblings(pairs):
    """An import is an edge between the two parts of the innermost package that holds both ends."""
    graph = defaultdict(set)
    for importer, imported in pairs:
        if importer != imported:
            depth = next(
                i for i, (a, b) in enumerate(zip(importer, imported, strict=False), 1) if a != b
            )
            graph[".".join(importer[:depth])].add(".".join(imported[:depth]))
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize("package", ALLOWED)
def test_a_package_imports_only_those_below_it(package):
    imported = {target[0] for source, target in imports() if source[0] == package}
    assert package in imported <= {package, *ALLOWED[package]}


def test_the_agents_layers_import_only_those_below_them():
    rank = {layer: index for index, layer in enumerate(["__init__", *AGENT_LAYERS])}
    inside = [(a, b) for a, b in imports() if a[0] == b[0] == "agent"]
    assert {module[1] for pair in inside for module in pair} == set(rank)
    assert [(a, b) for a, b in inside if rank[a[1]] < rank[b[1]]] == []


def test_there_is_no_cycle_at_any_depth():
    assert cycle_among_siblings(imports()) is None


def test_a_cycle_is_found_even_if_no_two_modules_import_each_other():
    pairs = [(("p", "a", "x"), ("p", "b", "x")), (("p", "b", "y"), ("p", "a", "y"))]
    assert set(cycle_among_siblings(pairs)) == {"p.a", "p.b"}


def test_nothing_that_the_process_target_needs_knows_of_xen():
    reached = {source for source, _ in imports() if source[:3] == ("agent", "targets", "process")}
    while more := {target for source, target in imports() if source in reached} - reached:
        reached |= more
    assert ("agent", "base", "clock") in reached
    assert [module for module in reached if module[0] == "hypercall"] == []
