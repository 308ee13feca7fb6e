"""What receives a run as it goes on: a recorder, a status line, `top` or the daemon's windows."""

from typing import Any, Protocol

from agent.recording.facts import Batch
from agent.recording.modules import Module


class Sink(Protocol):
    def add_module(self, module: Module) -> None: ...

    def add_facts(self, kind: str, value: Any) -> None:
        """Facts come before the batch that they are about, so the same note may come often."""

    def add(self, batch: Batch) -> None: ...


class Tee:
    """Passes everything on to several sinks."""

    def __init__(self, *sinks: Sink) -> None:
        self._sinks = sinks

    def add_module(self, module: Module) -> None:
        for sink in self._sinks:
            sink.add_module(module)

    def add_facts(self, kind: str, value: Any) -> None:
        for sink in self._sinks:
            sink.add_facts(kind, value)

    def add(self, batch: Batch) -> None:
        for sink in self._sinks:
            sink.add(batch)
