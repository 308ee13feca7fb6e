"""Source lines and inlined frames, from DWARF or else from OCaml's frame table.

pyelftools needs many seconds and hundreds of megabytes for a large image, because it builds every
row and entry. This reader opens only the units that hold an address, and keeps only what it needs.
"""

from symbolize.lines.resolver import resolve
from symbolize.names import SourceLine

__all__ = ["SourceLine", "resolve"]
