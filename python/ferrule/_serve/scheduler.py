"""Runs one model's requests on threads of its own, alone or in batches."""

import asyncio
import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from ferrule._errors import Cancelled, Closed, OutOfMemory, TimedOut, WorkerCrashed
from ferrule._options import RunOptions
from ferrule._serve import batching
from ferrule._serve.jobs import Job, Queue
from ferrule._serve.metrics import ModelMetrics
from ferrule._serve.refusal import PASSING_FAULTS, Refusal, log, stripped
from ferrule._session import InferenceSession

_TOO_LATE = "the request passed the server's time limit"


class Scheduler:
    """It owns the session. Its methods are for the event loop."""

    def __init__(
        self,
        name: str,
        session: InferenceSession,
        queue: Queue,
        threads: int,
        metrics: ModelMetrics,
    ) -> None:
        self._name, self._session, self._queue, self._metrics = name, session, queue, metrics
        self._is_float32 = session.get_session_options().precision == "float32"
        self._batch_numbers = itertools.count(1)
        self._checked_rows: dict[str, int] = {}  # By output: the largest batch that has passed.
        self._running: set[RunOptions] = set()
        self._retrying = threading.Lock()
        for _ in range(threads):
            threading.Thread(target=self._work, name="ferrule", daemon=True).start()

    async def run(
        self, feeds: Mapping[str, Any], outputs: Sequence[str], deadline: float, joins: bool
    ) -> list[Any]:
        """Cancelling it stops the run, unless others share that. With `joins`, feeds are arrays."""
        job = Job(feeds, outputs, deadline, joins and self._queue.max_rows > 1)
        # The run is left to its own timeout, which also replaces a worker that hangs.
        late = TimedOut(_TOO_LATE)
        timer = job.result.get_loop().call_later(deadline - time.monotonic(), job.finish, late)
        self._queue.put(job)
        try:
            return await job.result
        except asyncio.CancelledError:
            job.has_left = True
            if stop := job.on_leaving:
                stop()
            raise
        finally:
            timer.cancel()
            self._queue.discard(job)

    def close(self) -> None:
        """The threads end after their runs, and free the model."""
        self._queue.close()

    def _work(self) -> None:
        while self._serve(self._queue.take()):
            pass
        self._session.close()

    def _serve(self, jobs: list[Job]) -> bool:
        now = time.monotonic()
        for job in jobs:
            self._metrics.queue_seconds.observe(now - job.queued)
        if len(jobs) == 1:
            self._answer_alone(jobs[0])
        elif jobs:
            self._answer_together(jobs)
        return bool(jobs)

    def _answer_alone(self, job: Job) -> list[Any] | None:
        had_company = bool(self._running)
        try:
            try:
                outputs = self._run([job], job.feeds)
            except WorkerCrashed:
                with self._retrying:  # So the request that killed the worker spoils no retry.
                    outputs = self._run([job], job.feeds)
        except Cancelled:
            return None
        except Exception as error:
            is_crowded = isinstance(error, OutOfMemory) and (had_company or self._running)
            cause = f"beside other requests, {error}: try again later"
            job.finish(
                Refusal(cause, HTTPStatus.SERVICE_UNAVAILABLE) if is_crowded else stripped(error)
            )
            return None
        job.finish(outputs)
        return outputs

    def _answer_together(self, jobs: list[Job]) -> None:
        """In a trial, each job gets the answer that it has alone, and then the model is judged.

        A batch that fails is one, and one larger than any before. So are the 1st, 2nd, 4th, 8th...
        """
        rows = sum(job.rows for job in jobs)
        is_checked = all(rows <= self._checked_rows.get(name, 0) for name in jobs[0].outputs)
        if next(self._batch_numbers).bit_count() > 1 and is_checked:
            with contextlib.suppress(Exception):
                together = self._run_joined(jobs, [job.feeds for job in jobs])
                for job, outputs in zip(jobs, together, strict=True):
                    job.finish(outputs)
                return
        alone = [answer for job in jobs if (answer := self._answer_alone(job)) is not None]
        if len(alone) == len(jobs) and self._passes(jobs, alone):
            for name in jobs[0].outputs:
                self._checked_rows[name] = max(rows, self._checked_rows.get(name, 0))

    def _passes(self, jobs: list[Job], alone: list[list[Any]]) -> bool:
        """Where the model is at fault, it also ends the batching."""
        run = functools.partial(self._run_joined, jobs)
        try:
            together = run([job.feeds for job in jobs])
            pairs = zip(itertools.chain(*together), itertools.chain(*alone), strict=True)
            agrees = all(batching.agree(*pair, self._is_float32) for pair in pairs)
            if agrees and not batching.mixes_rows(jobs[0].feeds, run):
                return True
            fault = "a request's answer depends on the others in its batch"
        except (Cancelled, Closed, *PASSING_FAULTS):
            return False
        except Exception as error:
            fault = f"a batch fails where its requests do not: {error}"
        log.warning('"%s" now runs each request alone: %s', self._name, fault)
        self._queue.stop_joining()
        return False

    def _run_joined(self, jobs: list[Job], parts: Sequence[batching.Feeds]) -> list[list[Any]]:
        return batching.split(self._run(jobs, batching.join(parts)), parts)

    def _run(self, jobs: list[Job], feeds: Mapping[str, Any]) -> list[Any]:
        options, start = RunOptions(), time.monotonic()

        def stop_if_all_left() -> None:
            if all(job.has_left for job in jobs):
                options.terminate = True

        seconds = max(job.deadline for job in jobs) - start
        if seconds <= 0:
            raise TimedOut(_TOO_LATE)
        for job in jobs:
            job.on_leaving = stop_if_all_left
        stop_if_all_left()
        self._running.add(options)
        try:
            return self._session.run(jobs[0].outputs, feeds, options, timeout=seconds)
        finally:
            self._running.discard(options)
            for job in jobs:
                job.on_leaving = None
            self._metrics.run_seconds.observe(time.monotonic() - start)
            self._metrics.batch_requests.observe(len(jobs))
