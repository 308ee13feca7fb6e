"""Gives namesakes different names, adding as little as it takes."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath

from symbolize.names.function import Function
from symbolize.names.native import signature
from symbolize.ocaml.mangling import ANONYMOUS


def tell_apart(family: list[Function]) -> list[Function]:
    """Completes `name` and `key`. Both depend on the family alone, not on what was sampled."""
    namesakes = defaultdict(list)
    for function in family:
        namesakes[function.base_name].append(function)
    return [function for group in namesakes.values() for function in _separate(group)]


def _separate(group: list[Function]) -> list[Function]:
    group.sort(key=lambda function: (function.file, function.line, function.start))
    if len(group) == 1 and not group[0].base_name.endswith(ANONYMOUS):
        return [group[0]._replace(key=group[0].key or group[0].base_name)]
    names = [function.name for function in group]
    keys = [function.key or function.base_name for function in group]
    if group[0].language == "c++":
        names = keys = [signature(function.symbol) for function in group]
    names = [name + _position(function) for name, function in zip(names, group, strict=True)]
    return [
        function._replace(name=name, key=key)
        for function, name, key in zip(group, _numbered(names), _numbered(keys), strict=True)
    ]


def _position(function: Function) -> str:
    if not function.file:
        return ""
    file = PurePosixPath(function.file).name
    return f" ({file}:{function.line})" if function.line else f" ({file})"


def _numbered(texts: list[str]) -> list[str]:
    """The first of each text stays as it is, so gaining a namesake later renames nothing."""
    seen: Counter[str] = Counter()
    result = []
    for text in texts:
        seen[text] += 1
        result.append(text if seen[text] == 1 else f"{text} #{seen[text]}")
    return result
