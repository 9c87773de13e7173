"""Keeps a service's models in step with their files."""

import asyncio
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ferrule._errors import Cancelled, Error, NotFound
from ferrule._serve import config
from ferrule._serve.model import Model
from ferrule._serve.refusal import PASSING_FAULTS, log
from ferrule._serve.repository import Repository, Source, State
from ferrule._serve.service import Service
from ferrule._session import InferenceSession

_LONGEST_PAUSE = 60


class _Retry(NamedTuple):
    at: float
    pause: float


class Loader:
    """It belongs to the event loop, and reads the disk on other threads."""

    def __init__(
        self, service: Service, repository: Repository, load: Callable[[Path], InferenceSession]
    ) -> None:
        self._service, self._repository, self._load = service, repository, load
        self._tried: dict[str, State] = {}
        self._retries: dict[str, _Retry] = {}
        self._serving: dict[str, list[tuple[Source, Model]]] = {}

    async def load_all(self) -> None:
        """Raises unless every model loads."""
        self._tried = await asyncio.to_thread(self._repository.look)
        if not self._tried:
            raise NotFound(
                f"there is no model in {self._repository.paths[0]}: expected files that end in "
                ".onnx, .ort or .plan, or folders such as NAME/1/model.onnx"
            )
        for name, state in self._tried.items():
            try:
                self._publish(name, await self._loaded(name, state))
            except Cancelled:
                raise
            except (Error, OSError) as error:
                raise Error(f'cannot load "{name}": {error}') from None
        self._service.is_ready = True

    async def follow(self, seconds: float) -> None:
        """Acts on a change once two looks in a row agree, so a file being written is left alone."""
        before, trouble = dict(self._tried), ""
        while True:
            await asyncio.sleep(seconds)
            try:
                now = await asyncio.to_thread(self._repository.look)
            except OSError as error:
                if trouble != str(error):
                    log.warning("cannot look for changes, so the models stay: %s", error)
                trouble = str(error)
                continue
            for name in sorted(now.keys() | self._tried.keys()):
                state, retry = now.get(name), self._retries.get(name)
                is_due = state != self._tried.get(name) or (retry and retry.at <= time.monotonic())
                if is_due and state == before.get(name):
                    await self._update(name, state, pause=2 * retry.pause if retry else seconds)
            before, trouble = now, ""

    async def _update(self, name: str, state: State | None, pause: float) -> None:
        """After a fault that may pass, it is due again in `pause` seconds."""
        self._retries.pop(name, None)
        if state is None:
            del self._tried[name]
            self._service.publish(name, [])
            if self._serving.pop(name, None):
                log.info('unloaded "%s", whose files are gone', name)
            return
        self._tried[name] = state
        try:
            versions = await self._loaded(name, state)
        except Exception as error:
            self._service.metrics.loads.labels(name, "failed").inc()
            kept = ", so the old one goes on" if name in self._serving else ""
            log.warning('cannot load "%s"%s: %s', name, kept, error)
            if isinstance(error, PASSING_FAULTS):
                pause = min(pause, _LONGEST_PAUSE)
                self._retries[name] = _Retry(time.monotonic() + pause, pause)
            return
        if await asyncio.to_thread(self._is_unchanged, name, state):
            self._publish(name, versions)
        else:  # The load may have read parts of two files.
            self._tried[name] = ""
            for _, model in versions:
                model.release()

    async def _loaded(self, name: str, state: State) -> list[tuple[Source, Model]]:
        """All the versions or none, each with a hold for the caller."""
        if isinstance(state, str):
            raise Error(state)
        serving = self._serving.get(name, [])
        for source, (old, _) in itertools.product(state, serving):
            if source.path == old.path and source.mixes_with(old):
                raise Error(
                    f"of {source.path} and its external weights, only some have changed: "
                    "replace the rest too, or touch them if they are meant to stay"
                )
        versions = []
        try:
            for source in state:
                model = next((m for s, m in serving if s == source), None)
                if model:
                    model.hold()
                versions.append(
                    (source, model or await asyncio.to_thread(self._open, name, source))
                )
        except BaseException:
            for _, model in versions:
                model.release()
            raise
        return versions

    def _publish(self, name: str, versions: list[tuple[Source, Model]]) -> None:
        for source, model in versions:
            if (source, model) not in self._serving.get(name, []):
                log.info('loaded "%s" version %s from %s', name, model.version, source.path)
        self._serving[name] = versions
        self._service.publish(name, [model for _, model in versions])
        self._service.metrics.loads.labels(name, "loaded").inc()

    def _open(self, name: str, source: Source) -> Model:
        files = source.label_files.items()
        labels = {key: config.read_text(path).splitlines() for key, path in files}
        settings, metrics = self._service.settings, self._service.metrics
        session = self._load(source.path)
        return Model(name, session, settings, metrics, source.version, source.config, labels)

    def _is_unchanged(self, name: str, state: State) -> bool:
        try:
            return self._repository.look().get(name) == state
        except OSError:
            return False
