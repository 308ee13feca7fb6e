"""Names the function at an address, from the best that an image and symbol files offer."""

from symbolize.names.function import Function, SourceLine
from symbolize.names.generated import GeneratedCode
from symbolize.names.lookup import Names

__all__ = ["Function", "GeneratedCode", "Names", "SourceLine"]
