"""Makes equal function names differ, adding as little as it takes."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath

from symbolize.names.function import Function
from symbolize.names.naming import Naming
from symbolize.names.native import signature


def disambiguate(family: list[Function], naming: Naming) -> list[Function]:
    """Completes `name` and `key`. Both depend on the family alone, not on what was sampled."""
    groups = defaultdict(list)
    for function in sorted(family, key=lambda function: (function.file, function.line)):
        groups[function.base_name].append(function)
    named = [function for name in sorted(groups) for function in _separate(groups[name], naming)]
    # `f.part.0` and `f.part.1` have different names, but their keys have lost the numbers.
    keys = _numbered([function.key or function.base_name for function in named])
    return [function._replace(key=key) for function, key in zip(named, keys, strict=True)]


def _separate(group: list[Function], naming: Naming) -> list[Function]:
    if len(group) == 1 and not naming.is_anonymous(group[0].base_name):
        return group
    if group[0].language == "c++":
        group = [f._replace(name=(whole := signature(f.symbol)), key=whole) for f in group]
    names = _numbered([function.name + _position(function) for function in group])
    return [function._replace(name=name) for function, name in zip(group, names, strict=True)]


def _position(function: Function) -> str:
    if not function.file:
        return ""
    file = PurePosixPath(function.file).name
    return f" ({file}:{function.line})" if function.line else f" ({file})"


def _numbered(texts: list[str]) -> list[str]:
    """The first of each text stays as it is, so a duplicate that comes later renames nothing."""
    seen: Counter[str] = Counter()
    result = []
    for text in texts:
        seen[text] += 1
        result.append(text if seen[text] == 1 else f"{text} #{seen[text]}")
    return result
