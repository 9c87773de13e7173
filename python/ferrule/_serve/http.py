"""The protocol over HTTP, as an ASGI application."""

from collections.abc import Callable
from http import HTTPStatus
from typing import NoReturn

import prometheus_client
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule._serve import http_bodies, http_transfer
from ferrule._serve.http_bodies import JSON_LENGTH
from ferrule._serve.refusal import Refusal, quoted, stripped
from ferrule._serve.service import ClientLeft, Service

_MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")


def application(service: Service, otherwise: ASGIApp | None = None) -> ASGIApp:
    """`otherwise` gets the paths that are not the protocol's. It may raise what handlers do."""

    def route(path: str, answer: Callable[..., object], method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            content = answer(**request.path_params)
            return content if isinstance(content, Response) else JSONResponse(content)

        return Route(path, endpoint, methods=[method])

    def ready() -> Response:
        return Response(status_code=200 if service.is_ready else 503)

    def model_ready(name: str, version: str = "") -> Response:
        service.model(name, version)
        return Response()

    def metrics() -> Response:
        text = prometheus_client.generate_latest(service.metrics.registry)
        return Response(text, media_type="text/plain; version=0.0.4")

    routes = [Route(f"{path}/infer", _Infer(service), methods=["POST"]) for path in _MODEL_PATHS]
    for path in _MODEL_PATHS:
        routes += [
            route(path, service.model_metadata),
            route(f"{path}/ready", model_ready),
            route(f"{path}/config", lambda **which: service.model(**which).config()),
        ]
    routes += [
        route("/v2", service.metadata),
        route("/v2/", service.metadata),
        route("/v2/health/live", Response),
        route("/v2/health/ready", ready),
        route("/v2/repository/index", service.index, "POST"),
        route("/metrics", metrics),
    ]

    async def unknown(scope: Scope, receive: Receive, send: Send) -> None:
        if otherwise is None or "/v2/" in scope["path"].removeprefix(scope.get("root_path", "")):
            _refuse_path(scope["path"])
        await otherwise(scope, receive, send)

    router = Router(routes, redirect_slashes=False, default=unknown)

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            scope.setdefault("app", router)  # With one, it raises its 405.
            await router(scope, receive, send)
            return
        except ClientLeft as left:
            stripped(left)
            return
        except HTTPException as error:
            cause = f"this path does not take {scope['method']}"
            response: Response = JSONResponse({"error": cause}, error.status_code, error.headers)
        except Exception as error:
            response = refusal_response(Refusal.of(error))
        await response(scope, receive, send)

    return answer


def refusal_response(refusal: Refusal) -> Response:
    passes = refusal.status == HTTPStatus.SERVICE_UNAVAILABLE
    headers = {"Retry-After": "1"} if passes else None
    return JSONResponse({"error": str(refusal)}, refusal.status, headers)


def _refuse_path(path: str) -> NoReturn:
    cause = f"there is no {quoted(path)}: a model is at /v2/models/NAME, and runs at its /infer"
    if path.endswith(("/load", "/unload")):
        cause = "no request loads or unloads a model: the server follows its files"
    raise Refusal(cause, HTTPStatus.NOT_FOUND)


class _Infer:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with self._service.admit(**request.path_params) as ticket:
            model = ticket.model
            json_length = http_transfer.length_in(request, JSON_LENGTH)
            body = await http_transfer.read_body(request, ticket, json_length or 0)
            inference = http_bodies.decode(body, json_length, model)
            run = model.infer(inference.inputs, inference.wanted, ticket.deadline)
            outputs = await http_transfer.while_connected(request, run)
            parts = http_bodies.encode(inference, model, outputs)
            headers = {"content-type": "application/json"}
            if len(parts) > 1:
                headers = {
                    "content-type": "application/octet-stream",
                    JSON_LENGTH: str(len(parts[0])),
                }
            await http_transfer.send_answer(
                request, send, headers, parts, self._service.settings.timeout
            )
