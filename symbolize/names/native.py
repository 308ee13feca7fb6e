"""Symbols of C, C++ and Rust."""

import re

_MANGLED = ("_Z", "_R")
# GCC and LLVM number the copies that they make of a function: `f.isra.0`, `f.llvm.12345`.
_COPY_NUMBER = re.compile(r"\.\d+(?=\.|$)")
_VERSION = re.compile(r"(?<=\w)@@?[A-Z][\w.]*$")  # as in `memcpy@@GLIBC_2.14`


def demangle(symbol: str) -> tuple[str, str]:
    """The name, without parameters or version, and the language."""
    symbol = _unversioned(symbol)
    if not symbol.startswith(_MANGLED):
        return symbol, "c"
    if symbol.endswith("@plt"):
        name, language = demangle(symbol.replace("@plt", ""))
        return name + "@plt", language
    import multi_demangle

    name = multi_demangle.demangle_symbol(symbol, multi_demangle.DemangleOptions.name_only())
    if name in (symbol, ""):
        return symbol, "c"
    return name, "rust" if multi_demangle.detect_language(symbol) == "rust" else "c++"


def signature(symbol: str) -> str:
    """A C++ name with the parameters that tell overloads apart."""
    import multi_demangle

    options = multi_demangle.DemangleOptions(return_type=False, parameters=True)
    mangled, plt, _ = _unversioned(symbol).partition("@plt")
    return multi_demangle.demangle_symbol(mangled, options) + plt


def _unversioned(symbol: str) -> str:
    return _VERSION.sub("", symbol) if "@" in symbol else symbol


def without_copy_numbers(name: str) -> str:
    return _COPY_NUMBER.sub("", name) if "." in name else name
