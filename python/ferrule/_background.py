"""The threads on which all sessions' asynchronous runs wait for their turn and run."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_executor: ThreadPoolExecutor


def _renew_executor() -> None:
    global _executor
    _executor = ThreadPoolExecutor(max(2, os.cpu_count() or 1), "ferrule")  # It starts none yet.


_renew_executor()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_executor)  # A child has none of the threads.


def start(job: Callable[[], T], future: Future[T]) -> None:
    """Gives `future` the outcome of `job`. Callbacks that it already has run in the background."""

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)

    _executor.submit(work)
