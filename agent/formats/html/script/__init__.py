"""Joins the page's JavaScript modules into one script, since a lone file can import nothing.

A module may use only `import { a, b } from "./file.js";` and `export` before a declaration.
"""

import re
from graphlib import TopologicalSorter
from pathlib import Path

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)


def joined() -> str:
    paths = sorted(Path(__file__).parent.glob("*.js"))
    sources = {path.stem: path.read_text(encoding="utf-8") for path in paths}
    imports = {name: [found[2] for found in _IMPORT.finditer(s)] for name, s in sources.items()}
    order = TopologicalSorter(imports).static_order()
    return "\n".join(["const modules = {};", *(_scoped(name, sources[name]) for name in order)])


def _scoped(name: str, source: str) -> str:
    exported = ", ".join(found[2] for found in _EXPORT.finditer(source))
    body = _EXPORT.sub(r"\1", _IMPORT.sub(r"const \1 = modules.\2;", source))
    return f"{{\n{body}modules.{name} = {{ {exported} }};\n}}"
