"""The sources of function names: symbols, symbol files, generated code and FDEs."""

from symbolize.names.function import Function, SourceLine
from symbolize.names.generated import GeneratedCode

__all__ = ["Function", "GeneratedCode", "SourceLine"]
