"""Memory that a Python function supplies, for walks over a stored or simulated stack."""

from pathlib import Path

from tests.compiled import import_compiled

_module = import_compiled(Path(__file__).with_name("copied_memory_source.py"), "memory.pxd")
CopiedMemory, PAGE_SIZE = _module.CopiedMemory, _module.PAGE_SIZE
