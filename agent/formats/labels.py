"""Shortens names for narrow frames, and keeps the part that tells each from the others."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

_POSITION = re.compile(r" \([^():]*(:\d+)[^()]*\)(?: #\d+)?$")
_OCAML_PATH = re.compile(r"[A-Z][\w']*\.")
_UNTELLING = ("(fun)", "Stdlib", "")
_NAMELESS = re.compile(r"fun_\d+")
# A first word that so many functions have, as they do `caml` or `write`, says little.
_COMMON_WORD = 3
_SHORT_ROOM = 7


class _Name(NamedTuple):
    path: str
    """All but the source position."""
    scopes: tuple[str, ...]
    function: str
    line: str

    @property
    def first_word(self) -> str:
        return self.function.partition("_")[0] or self.function


def labels_of(names: Iterable[str]) -> dict[str, list[str]]:
    """For each name, ever shorter labels. The first is the name, and the last may be cut."""
    parsed = {name: _parse(name) for name in dict.fromkeys(names)}
    others = _Others(parsed.values())
    return {name: _ever_shorter(_forms(name, parts, others)) for name, parts in parsed.items()}


class _Others:
    """How often each part of a name occurs among all the names."""

    def __init__(self, names: Collection[_Name]) -> None:
        self.paths = Counter(name.path for name in names)
        distinct = {(name.scopes, name.function, name.first_word) for name in names}
        self.functions = Counter(function for _, function, _ in distinct)
        self.first_words = Counter(word for _, _, word in distinct)
        self.neighbours = Counter((scopes, word) for scopes, _, word in distinct)
        self.scopes = Counter((s, word) for scopes, _, word in distinct for s in set(scopes))

    def qualified(self, name: _Name) -> str:
        """The function after the scope that the fewest like it have."""
        scope = min(name.scopes, key=lambda scope: self.scopes[scope, name.first_word])
        return f"{scope}{'.' if scope == name.scopes[-1] else '…'}{name.function}"


def _forms(whole: str, name: _Name, others: _Others) -> list[str]:
    # In a heap, `Holder: shape` stands below its holder.
    holder, _, shape = whole.rpartition(": ")
    if holder and not whole.startswith("["):
        return [whole, f"{_parse(holder).function}: {shape}", shape]
    path, scopes, function, line = name
    forms, shortest = [whole, path + line], function
    if scopes and (others.functions[function] > 1 or _NAMELESS.fullmatch(function)):
        shortest = others.qualified(name)
    elif scopes:
        forms.append(f"{scopes[-1]}.{function}{line}")
    forms.append(shortest + line)
    if others.paths[path] > 1:
        forms += [f"{shortest[:length]}…{line}" for length in (12, 8, 4, 1)]
    forms.append(shortest)
    if shortest[:1] == "_" and shortest.strip("_"):
        forms.append(shortest.lstrip("_"))
    # A label is cut at its end, so the last one must start with something of its own.
    if shortest == function and others.first_words[name.first_word] >= _COMMON_WORD:
        rest = function.removeprefix(f"{name.first_word}_")
        if rest != function and others.neighbours[scopes, name.first_word] > 1:
            forms.append(f"…{rest}")
        elif scopes:
            forms.append(others.qualified(name))
    return forms


def fit(labels: list[str], room: int) -> str:
    """The longest that has room. In very little room, an ellipsis would cost too much."""
    cut = labels[-1][:room] if room < _SHORT_ROOM else f"{labels[-1][: room - 1].rstrip('…')}…"
    return next((label for label in labels if len(label) <= room), cut)


def _parse(name: str) -> _Name:
    position = _POSITION.search(name)
    path, line = (name[: position.start()], position[1]) if position else (name, "")
    if _OCAML_PATH.match(path):
        # A note in parentheses may have dots of its own.
        head, space, note = path.partition(" ")
        *parts, last = head.split(".")
        parts.append(last + space + note)
    else:
        # C++ and Rust have more paths among their arguments.
        head = re.split(r"[<(]", path, maxsplit=1)[0]
        parts = head.split("::") if "::" in head else [path]
    *scopes, function = [part for part in parts if part not in _UNTELLING] or [path]
    return _Name(path, tuple(scopes), function, line)


def _ever_shorter(forms: list[str]) -> list[str]:
    """The last form stays in any case, since it is the one to cut."""
    kept = forms[:1]
    for form in forms[1:-1]:
        if len(form) < len(kept[-1]):
            kept.append(form)
    return kept if kept[-1] == forms[-1] else [*kept, forms[-1]]
