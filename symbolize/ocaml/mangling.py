"""Turns OCaml's symbols, and the definitions in its frame table, into names as people write them.

| Compiler          | `Foo.bar`           | `Foo.(>>=)`               |
|-------------------|---------------------|---------------------------|
| up to 5.0         | `camlFoo__bar_123`  | `camlFoo__$3e$3e$3d_81`   |
| from 5.1          | `camlFoo.bar_123`   | `camlFoo.$3e$3e$3d_81`    |
| some 5.4 builds   | `camlFoo$bar_123`   | `camlFoo$$$3e$$3e$$3d_81` |
| OxCaml            | `_CamlU3FooF3bar`   | `_CamlU3FooFu8A3e3e3d_`   |
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

ANONYMOUS = "(fun)"

_DOT_EVIDENCE = re.compile(rb"caml[A-Z]\w*\.[a-z_$]")
_DOLLAR_EVIDENCE = re.compile(rb"caml[A-Z]\w*\$(?![0-9a-f]{2})")
_FLAT = re.compile(r"caml[A-Z]")
_GENERATED = re.compile(r"caml_(?:(?:apply|curry|tuplify|send)\d|program$)")
_STAMP = re.compile(r"(?:_\d+_\d+_code|_\d+_code|_\d+)$")
_ESCAPE = {"$": re.compile(rb"\$\$([0-9a-f]{2})"), "": re.compile(rb"\$([0-9a-f]{2})")}
_LAMBDA = re.compile(r"(?:fun|anon_fn|fn(?=\[))(?:\[(.+?):(\d{1,9}).*)?")
_IDENTIFIER = re.compile(r"[^\W\d][\w']*(?:\[.*)?")
_ITEM = re.compile(r"I|[LSPZD]\d{1,9}_(?=[A-Z]|$)|[UMFLSOP](u?)(\d{1,4})")
_INSERTION = re.compile(r"([A-Z]{1,3})((?:[0-9a-f]{2})+)")
_POSITION = re.compile(r"(.*)_(\d{1,9})_\d+")
_UNNAMED_ITEMS = {"L": ANONYMOUS, "S": "(struct)", "P": "(partial)", "Z": "(lazy)"}


class Demangled(NamedTuple):
    module: str
    function: str  # ANONYMOUS for a closure
    stamp: str = ""  # the compiler's numeric suffix, which changes from build to build
    file: str = ""
    line: int = 0

    @property
    def name(self) -> str:
        return f"{self.module}.{self.function}"


def separator_of(strings: bytes) -> str:
    """What follows the module in this string table's symbols.

    One symbol cannot tell: `camlFoo$add_1` could be `Foo.add`, or hold the byte 0xad.
    """
    if _DOT_EVIDENCE.search(strings):
        return "."
    return "$" if _DOLLAR_EVIDENCE.search(strings) else "__"


def is_generated(symbol: str) -> bool:
    """Whether this is one of the helpers that the compiler writes, such as `caml_apply2`."""
    return bool(_GENERATED.match(symbol))


def family_of(symbol: str) -> str | None:
    """Cheaply, a text that two symbols share if they demangle alike; None if not OCaml's."""
    if _FLAT.match(symbol):
        return _STAMP.sub("", symbol.partition("$5b")[0])
    demangled = _demangle_structured(symbol)
    return demangled and demangled.name


def demangle(symbol: str, separator: str) -> Demangled | None:
    if not _FLAT.match(symbol):
        return _demangle_structured(symbol)
    unit, function = _split(symbol.removeprefix("caml"), separator)
    if not function:
        return None
    function, stamp = _without_stamp(function)
    function = _unescape(function, separator)
    module = _module_path(_unescape(unit, separator))
    if anonymous := _LAMBDA.fullmatch(function):
        return Demangled(module, ANONYMOUS, stamp, anonymous[1] or "", int(anonymous[2] or 0))
    return Demangled(module, _parenthesise(function), stamp)


def readable(definition: str) -> str:
    """`Stdlib__Map.Make.add` as `Stdlib.Map.add`: a functor named Make says nothing."""
    unit, dot, rest = definition.partition(".")
    return _module_path(unit) + (dot + rest).replace(".Make.", ".")


def _split(mangled: str, separator: str) -> tuple[str, str]:
    if separator != "__":
        unit, _, function = mangled.partition(separator)
        return unit, function
    # `__` also joins a library to its modules, and may be part of a function's name.
    parts = mangled.split("__")
    count = 1
    while count < len(parts) - 1 and (
        parts[count][:1].isupper() or (count == 1 and parts[0] in ("Dune", "Stdlib"))
    ):
        count += 1
    return "__".join(parts[:count]), "__".join(parts[count:])


def _without_stamp(function: str) -> tuple[str, str]:
    stamp = _STAMP.search(function, 1)
    return (function[: stamp.start()], stamp[0]) if stamp else (function, "")


def _unescape(text: str, separator: str) -> str:
    escape = _ESCAPE["$" if separator == "$" else ""]
    plain = escape.sub(lambda found: bytes.fromhex(found[1].decode()), text.encode())
    return plain.decode(errors="backslashreplace")


def _module_path(unit: str) -> str:
    parts = unit.removeprefix("Dune__exe__").split("__")
    return ".".join(part[0].upper() + part[1:] for part in parts if part)


def _parenthesise(function: str) -> str:
    return function if _IDENTIFIER.fullmatch(function) else f"({function})"


def _demangle_structured(symbol: str) -> Demangled | None:
    if not symbol.startswith("_CamlU"):
        return None
    path: list[str] = []
    stamp = file = ""
    line = 0
    for tag, text in _items(symbol.removeprefix("_Caml")):
        if tag == "U":  # a second unit follows an inlining mark, and names the code's origin
            path = [_module_path(text)]
        elif tag in _UNNAMED_ITEMS:
            path.append(_UNNAMED_ITEMS[tag])
            if position := _POSITION.fullmatch(text):
                file, line = position[1], int(position[2])
        elif tag in "MOF":
            text, stamp = _without_stamp(text)
            if not (text == "fn" and path[-1:] == [ANONYMOUS]):
                path.append(_parenthesise(text))
    if len(path) < 2:
        return None
    return Demangled(readable(".".join(path[:-1]) + ".")[:-1], path[-1], stamp, file, line)


def _items(mangled: str) -> Iterator[tuple[str, str]]:
    """Tags and their texts, up to the suffix."""
    position = 0
    while item := _ITEM.match(mangled, position):
        start, length = item.end(), int(item[2] or 0)
        position = start + length
        if position > len(mangled):
            return
        text = mangled[start:position]
        yield item[0][0], _insert_escapes(text) if item[1] else text


def _insert_escapes(text: str) -> str:
    """`D2a_let` is `let*`: a base-26 distance and bytes in hex, for each gap in the plain part."""
    insertions, _, plain = text.partition("_")
    result = b""
    for letters, inserted in _INSERTION.findall(insertions):
        distance = sum(26**power * (ord(c) - ord("A")) for power, c in enumerate(letters[::-1]))
        result += plain[:distance].encode() + bytes.fromhex(inserted)
        plain = plain[distance:]
    return (result + plain.encode()).decode(errors="backslashreplace")
