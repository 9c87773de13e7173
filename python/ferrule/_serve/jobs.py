"""A request on its way from the event loop to a thread, and the queue between them."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ferrule._serve import batching


class Job:
    """Made on the event loop. Times are those of `time.monotonic`."""

    def __init__(
        self, feeds: Mapping[str, Any], outputs: Sequence[str], deadline: float, joins: bool
    ) -> None:
        self.feeds, self.outputs, self.deadline = feeds, outputs, deadline
        self.rows = batching.rows(feeds) if joins else 0
        """0 if it must run alone."""
        self.key: Hashable = batching.key(feeds, outputs) if self.rows else None
        self.queued = time.monotonic()
        self.has_left = False
        self.on_leaving: Callable[[], None] | None = None
        """Called on the event loop. The thread that runs the job sets it."""
        self.result: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()

    def finish(self, outcome: list[Any] | Exception) -> None:
        """From any thread. The first outcome counts."""
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self.result.get_loop().call_soon_threadsafe(self._settle, outcome)

    def _settle(self, outcome: list[Any] | Exception) -> None:
        if self.result.done():
            return
        if isinstance(outcome, Exception):
            self.result.set_exception(outcome)
        else:
            self.result.set_result(outcome)


class Queue:
    """First come, first served, but a job takes later ones along that fit its batch."""

    def __init__(self, max_rows: int, delay: float) -> None:
        self.max_rows, self._delay = max_rows, delay
        self._changed = threading.Condition()
        self._jobs: dict[Job, None] = {}
        self._is_closed = False

    def put(self, job: Job) -> None:
        with self._changed:
            self._jobs[job] = None
            self._changed.notify()

    def discard(self, job: Job) -> None:
        with self._changed:
            self._jobs.pop(job, None)

    def take(self) -> list[Job]:
        """Waits for a batch. Empty once the queue is closed."""
        with self._changed:
            while not self._is_closed:
                batch, wait = self._first_batch()
                if wait is not None and wait <= 0:
                    for job in batch:
                        del self._jobs[job]
                    if self._jobs:
                        self._changed.notify()
                    return batch
                del batch  # Its jobs may leave meanwhile.
                self._changed.wait(wait)
            return []

    def stop_joining(self) -> None:
        with self._changed:
            self.max_rows = 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _first_batch(self) -> tuple[list[Job], float | None]:
        """With the seconds for which it may still wait for more."""
        if (first := next(iter(self._jobs), None)) is None:
            return [], None
        if not 0 < first.rows < self.max_rows:
            return [first], 0
        batch, room = [], self.max_rows
        for job in self._jobs:
            if job.key == first.key and job.rows <= room:
                batch.append(job)
                room -= job.rows
        return batch, first.queued + self._delay - time.monotonic() if room else 0
