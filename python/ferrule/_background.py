"""The threads of asynchronous runs. Each session has its own, and only while it has such runs."""

import heapq
import itertools
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ferrule._errors import TimedOut

T = TypeVar("T")
Job = tuple[Callable[[], Any], Future[Any]]

MOST_THREADS = max(2, os.cpu_count() or 1)
"""How many of one session's runs are under way at once."""


class _Thread(threading.Thread):
    """One of this module's."""


class _Backlog:
    """One session's runs. The registry's lock guards it."""

    def __init__(self, registry: "_Registry", key: tuple[int, bool]) -> None:
        self._registry, self._key = registry, key
        self._changed = threading.Condition(registry.lock)
        self._numbers = itertools.count()
        self._waiting: OrderedDict[int, Job] = OrderedDict()
        self._deadlines: list[tuple[float, int]] = []  # A heap. Some of its runs may have begun.
        self._workers = 0
        self._is_watched = False

    def add(self, job: Job, deadline: float | None) -> bool:
        """False if there is no worker and none can be started, so the caller must `work`."""
        number = next(self._numbers)
        self._waiting[number] = job
        if self._workers < MOST_THREADS:
            self._workers += 1
            if self._spawn(self.work):
                return True
            if self._workers == 1:
                return False
            self._workers -= 1
        if deadline is not None:
            heapq.heappush(self._deadlines, (deadline, number))
            self._is_watched = self._is_watched or self._spawn(self._watch)
            self._changed.notify()
        return True

    def work(self) -> None:
        while job := self._next():
            _finish(*job)
            del job  # It may be all that holds the session.

    def _next(self) -> Job | None:
        with self._changed:
            job = self._waiting.popitem(last=False)[1] if self._waiting else None
            if not self._waiting:
                self._deadlines.clear()
                self._changed.notify()
            if job is None:
                self._workers -= 1
                if self._workers == 0:
                    del self._registry.backlogs[self._key]
            return job

    def _watch(self) -> None:
        while job := self._next_overdue():
            _finish(_time_out, job[1])
            del job

    def _next_overdue(self) -> Job | None:
        with self._changed:
            while self._deadlines:
                deadline, number = self._deadlines[0]
                left = deadline - time.monotonic()
                if left > 0 and number in self._waiting:
                    self._changed.wait(min(left, threading.TIMEOUT_MAX))
                    continue
                heapq.heappop(self._deadlines)
                if job := self._waiting.pop(number, None):
                    return job
            self._is_watched = False
            return None

    def _spawn(self, target: Callable[[], None]) -> bool:
        try:
            _Thread(target=target, name="ferrule", daemon=self._key[1]).start()
        except RuntimeError:
            return False
        return True


class _Registry:
    """The backlogs that have workers, by their session's id and whether those are daemons."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.backlogs: dict[tuple[int, bool], _Backlog] = {}


def _renew_registry() -> None:
    global _registry
    _registry = _Registry()


_registry = _Registry()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_registry)  # A child has none of the threads.


def start(
    session: object, job: Callable[[], T], future: Future[T], deadline: float | None = None
) -> None:
    """Gives `future` the outcome of `job`, or TimedOut if that has not begun by `deadline`, a time
    of `time.monotonic`. Callbacks that the future already has run in the background."""
    registry, key = _registry, (id(session), not _exit_waits())
    with registry.lock:
        backlog = registry.backlogs.get(key)
        if backlog is None:
            backlog = registry.backlogs[key] = _Backlog(registry, key)
        has_worker = backlog.add((job, future), deadline)
    if not has_worker:
        backlog.work()


def _exit_waits() -> bool:
    """Whether exit is to wait for a run that this thread starts now. Daemons and callbacks could
    keep it waiting for ever, so theirs count only until the main thread has returned."""
    thread = threading.current_thread()
    return threading.main_thread().is_alive() or not (thread.daemon or isinstance(thread, _Thread))


def _finish(job: Callable[[], T], future: Future[T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            if not future.done():  # Otherwise a callback has raised it, and the worker must go on.
                future.set_exception(error)


def _time_out() -> None:
    raise TimedOut("the run passed its timeout while it waited for the session's other runs")
