"""A replica in Ray Serve: the server's handlers, a plain JSON form, and `run` for handles."""

import dataclasses
import json
from collections.abc import Callable, Collection, Mapping
from http import HTTPStatus
from typing import Any

import numpy as np
import ray
from ray._common.network_utils import is_localhost
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ferrule import _arguments
from ferrule._errors import Error, InvalidArgument
from ferrule._options import SessionOptions
from ferrule._serve import http, http_bodies, http_transfer, origins
from ferrule._serve.model import Model, default_memory_limit
from ferrule._serve.refusal import Refusal
from ferrule._serve.service import Service, Ticket
from ferrule._serve.settings import Settings
from ferrule._session import InferenceSession


class Replica:
    """For `serve.ingress()`. Ray calls all of it on one event loop."""

    def __init__(
        self,
        name: str,
        load: Callable[[SessionOptions], InferenceSession],
        options: SessionOptions,
        settings: Settings,
        allowed_hosts: Collection[str],
    ) -> None:
        limit = options.memory_limit or default_memory_limit()
        self._session = load(dataclasses.replace(options, memory_limit=limit))
        self._output_names = [arg.name for arg in self._session.get_outputs()]
        self._name, self._allowed_hosts = name, allowed_hosts
        self._service = service = Service(settings)
        service.publish(name, [Model(name, self._session, settings, service.metrics)])
        service.is_ready = True

    def __serve_build_asgi_app__(self) -> ASGIApp:
        unguarded = http.application(self._service, self._json_form)
        # In a cluster, what comes over loopback may be from a sidecar.
        is_alone = is_localhost(ray.util.get_node_ip_address())
        guarded = origins.guarded(unguarded, self._allowed_hosts) if is_alone else unguarded

        async def application(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_copy(message: Message) -> None:  # Ray pickles it.
                await send({**message, "body": bytes(message.get("body", b""))})

            is_local = scope["type"] == "http" and is_localhost(scope["server"][0])
            await (guarded if is_local else unguarded)(scope, receive, send_copy)

        return application

    async def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """For a deployment's handle: arrays in and out, by name."""
        try:
            with self._service.admit(self._name) as ticket:
                return await self._outputs(_arguments.feeds(inputs), ticket)
        except Refusal as refusal:
            kind = InvalidArgument if refusal.status == HTTPStatus.BAD_REQUEST else Error
            raise kind(str(refusal)) from None

    async def _outputs(self, inputs: Mapping[str, Any], ticket: Ticket) -> dict[str, Any]:
        """Only tensors that come as arrays can join a batch."""
        model, names = ticket.model, self._output_names
        joins = self._service.settings.max_batch > 1 and not model.signature.left_out
        if joins and all(
            name in model.signature.inputs and isinstance(value, np.ndarray)
            for name, value in inputs.items()
        ):
            return dict.fromkeys(names) | await model.infer(inputs.items(), (), ticket.deadline)
        return dict(zip(names, await model.run(inputs, ticket.deadline), strict=True))

    async def _json_form(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if request.method == "GET":
            await JSONResponse(self._description())(scope, receive, send)
        elif request.method == "POST":
            await self._answer_post(request, send)
        else:
            problem = {"error": f"expected GET or POST, got {request.method}"}
            await JSONResponse(problem, 405, {"Allow": "GET, POST"})(scope, receive, send)

    async def _answer_post(self, request: Request, send: Send) -> None:
        with self._service.admit(self._name) as ticket:
            inputs = http_bodies.parse_object(await http_transfer.read_body(request, ticket))
            outputs = await http_transfer.while_connected(request, self._outputs(inputs, ticket))
            body = memoryview(json.dumps(outputs, default=lambda array: array.tolist()).encode())
            headers = {"content-type": "application/json"}
            await http_transfer.send_answer(
                request, send, headers, [body], self._service.settings.timeout
            )

    def _description(self) -> dict[str, Any]:
        return {
            "device": self._session.device.description,
            "inputs": [dataclasses.asdict(arg) for arg in self._session.get_inputs()],
            "outputs": [dataclasses.asdict(arg) for arg in self._session.get_outputs()],
        }
