"""Puts those who wait for a callback in the place of the frames that woke it."""

from functools import lru_cache

from agent.recording.facts import Sample
from agent.recording.modules import Module
from symbolize.module_map import ModuleMap

_CACHED_CALLS = 4096
_NO_FUNCTION = bytes(8)


class AwaitStacks:
    def __init__(self, modules: ModuleMap[Module]) -> None:
        self._modules = modules
        self._has_left = lru_cache(_CACHED_CALLS)(self._is_elsewhere)

    def of(self, sample: Sample) -> bytes:
        """As `Sample.stack`, which it is outside a callback."""
        if not sample.waiters:
            return sample.stack
        wakers, _, functions = sample.waiters
        own, called = sample.stack[: -8 * wakers], functions[:8]
        # After a tail call, the function that Lwt called has no frame.
        if called != _NO_FUNCTION and self._has_left(called, own[-8:]):
            return own + functions
        return own + functions[8:]

    def _is_elsewhere(self, called: bytes, frame: bytes) -> bool:
        start, address = (int.from_bytes(each, "little") for each in (called, frame))
        module = self._modules.at(start)
        function = module and module.function_at(start)
        return not (function and 0 <= address - start < function.size)
