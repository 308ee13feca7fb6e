"""Slow work that the main loop should not wait for."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from hypercall.xen import Xen

_Result = TypeVar("_Result")


def executor_for(xen: Xen, threads: int) -> Executor:
    """Only one thread may call a simulated host, so there the work is done at once."""
    return _AtOnce() if xen.transport.simulated else ThreadPoolExecutor(threads, "chores")


class _AtOnce(Executor):
    def submit(self, work: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        try:
            future.set_result(work(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
