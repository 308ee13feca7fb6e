"""Makes equal function names differ, adding as little as it takes."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath

from symbolize.names.function import Function
from symbolize.names.naming import Naming
from symbolize.names.native import signature


def disambiguate(family: list[Function], naming: Naming) -> list[Function]:
    """Completes `name` and `key`. Both depend on the family alone, not on what was sampled."""
    groups = defaultdict(list)
    # Not by `definition`, which a stripped copy may lack: the two must give the same keys.
    for function in sorted(family, key=lambda function: (function.file, function.line)):
        groups[function.base_name].append(function)
    named = [function for name in sorted(groups) for function in _separate(groups[name], naming)]
    names = _numbered([function.name for function in named])
    # `f.part.0` and `f.part.1` have different names, but their keys have lost the numbers.
    keys = _numbered([function.key or function.base_name for function in named])
    return [f._replace(name=name, key=key) for f, name, key in zip(named, names, keys, strict=True)]


def _separate(group: list[Function], naming: Naming) -> list[Function]:
    if len(group) == 1 and not naming.is_anonymous(group[0].name):
        return group
    if group[0].language == "c++":
        group = [f._replace(name=(whole := signature(f.symbol)), key=whole) for f in group]
    return [_with_position(function, naming.is_anonymous(function.name)) for function in group]


def _with_position(function: Function, anonymous: bool) -> Function:
    file, line = function.definition or (function.file, function.line)
    if not file:
        return function
    position = PurePosixPath(file).name + (f":{line}" if line else "")
    if anonymous and line and not function.definition:  # another may be defined at that very line
        position = f"near {position}"
    return function._replace(name=f"{function.name} ({position})", file=file, line=line)


def _numbered(texts: list[str]) -> list[str]:
    """The first of each text stays as it is, so a duplicate that comes later renames nothing."""
    seen: Counter[str] = Counter()
    result = []
    for text in texts:
        seen[text] += 1
        result.append(text if seen[text] == 1 else f"{text} #{seen[text]}")
    return result
