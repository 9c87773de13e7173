"""Runs one model's requests on threads of its own, alone or in batches."""

import asyncio
import itertools
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule._errors import Cancelled, TimedOut, WorkerCrashed
from ferrule._options import RunOptions
from ferrule._serve import batching
from ferrule._serve.jobs import Job, Queue
from ferrule._serve.metrics import ModelMetrics
from ferrule._serve.refusal import PASSING_FAULTS, log, stripped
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
        try:
            try:
                outputs = self._run([job], job.feeds)
            except WorkerCrashed:
                with self._retrying:  # So the request that killed the worker spoils no retry.
                    outputs = self._run([job], job.feeds)
        except Cancelled:
            return None
        except Exception as error:
            job.finish(stripped(error))
            return None
        job.finish(outputs)
        return outputs

    def _answer_together(self, jobs: list[Job]) -> None:
        """A trial gives each job the answer that it gets alone, and holds the batch against those.

        A batch larger than any before is one. So are the 1st, 2nd, 4th, 8th and so on.
        """
        names, rows = jobs[0].outputs, sum(job.rows for job in jobs)
        is_trial = next(self._batch_numbers).bit_count() == 1 or any(
            rows > self._checked_rows.get(name, 0) for name in names
        )
        parts = [job.feeds for job in jobs]
        try:
            if is_trial:
                parts = batching.between_decoys(parts)
            together = batching.split(self._run(jobs, batching.join(parts)), parts)
            fault = None if together else "an output has no row for each row of input"
        except (Cancelled, *PASSING_FAULTS):
            together = fault = None
        except Exception as error:
            together, fault = None, f"a batch fails where its requests do not: {error}"
        if together and not is_trial:
            for job, outputs in zip(jobs, together, strict=True):
                job.finish(outputs)
            return

        alone = [answer for job in jobs if (answer := self._answer_alone(job)) is not None]
        if len(alone) < len(jobs):
            return
        if together:
            pairs = zip(itertools.chain(*together[1:-2]), itertools.chain(*alone), strict=True)
            if all(batching.agree(*pair, self._is_float32) for pair in pairs):
                for name in names:
                    self._checked_rows[name] = max(rows, self._checked_rows.get(name, 0))
            else:
                fault = "a request's answer depends on the others in its batch"
        if fault:
            log.warning('"%s" now runs each request alone: %s', self._name, fault)
            self._queue.stop_joining()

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
        try:
            return self._session.run(jobs[0].outputs, feeds, options, timeout=seconds)
        finally:
            for job in jobs:
                job.on_leaving = None
            self._metrics.run_seconds.observe(time.monotonic() - start)
            self._metrics.batch_requests.observe(len(jobs))
