"""The protocol over gRPC."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from ferrule._serve import tensors
from ferrule._serve.messages import Message, messages
from ferrule._serve.model import Wanted
from ferrule._serve.refusal import Refusal
from ferrule._serve.service import Service, refuse_shared_memory
from ferrule._values import Array

_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.INTERNAL_SERVER_ERROR: grpc.StatusCode.INTERNAL,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT: grpc.StatusCode.DEADLINE_EXCEEDED,
}


def handler(service: Service, stopping: asyncio.Event) -> Any:
    """For a server of grpc.aio. Once `stopping` is set, streams end after their current request."""

    def query(kind: Any, answer: Callable[[Message], Message]) -> Any:
        async def call(data: bytes) -> Message:
            return answer(_parsed(kind, data))

        return _unary(call)

    def model_ready(which: Message) -> Message:
        with contextlib.suppress(Refusal):
            service.model(which.name, which.version)
            return messages.Answer(yes=True)
        return messages.Answer()

    def model_metadata(which: Message) -> Message:
        return messages.ModelMetadata(**service.model_metadata(which.name, which.version))

    def model_config(which: Message) -> Message:
        return messages.ConfigResponse(config=service.model(which.name, which.version).config())

    async def infer(data: bytes) -> Message:
        response = messages.InferResponse()
        await _infer(service, data, response)
        return response

    async def stream(_: object, context: Any) -> AsyncIterator[bytes]:
        while (data := await _next(context, stopping)) is not grpc.aio.EOF:
            response = messages.StreamResponse()
            try:
                await _infer(service, data, response.infer_response)
            except Exception as error:
                response.error_message = str(Refusal.of(error))
            yield response.SerializeToString()

    empty, name = messages.Empty, messages.ModelName
    methods = {
        "ServerLive": query(empty, lambda _: messages.Answer(yes=True)),
        "ServerReady": query(empty, lambda _: messages.Answer(yes=service.is_ready)),
        "ServerMetadata": query(empty, lambda _: messages.ServerMetadata(**service.metadata())),
        "RepositoryIndex": query(empty, lambda _: messages.Index(models=service.index())),
        "ModelReady": query(name, model_ready),
        "ModelMetadata": query(name, model_metadata),
        "ModelConfig": query(name, model_config),
        "ModelInfer": _unary(infer),
        "ModelStreamInfer": grpc.stream_stream_rpc_method_handler(stream),
    }
    return grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)


def _unary(answer: Callable[[bytes], Awaitable[Message]]) -> Any:
    async def call(data: bytes, context: Any) -> bytes:
        try:
            return bytes((await answer(data)).SerializeToString())
        except Exception as error:
            refusal = Refusal.of(error)
            context.set_code(_CODES[refusal.status])
            context.set_details(str(refusal))
            return b""

    return grpc.unary_unary_rpc_method_handler(call)


async def _next(context: Any, stopping: asyncio.Event) -> Any:
    waits = read, _ = asyncio.create_task(context.read()), asyncio.create_task(stopping.wait())
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        if read.done() and not stopping.is_set():
            return read.result()
        context.set_code(grpc.StatusCode.UNAVAILABLE)
        context.set_details("the server is stopping")
        return grpc.aio.EOF
    finally:
        for each in waits:
            each.cancel()


def _parsed(kind: Any, data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise Refusal("the request is not a valid message of this method") from None


async def _infer(service: Service, data: bytes, response: Message) -> None:
    request = _parsed(messages.InferRequest, data)
    response.id = request.id
    with service.admit(request.model_name, request.model_version) as ticket:
        ticket.reserve(len(data))
        model = ticket.model
        for entry in (*request.inputs, *request.outputs):
            refuse_shared_memory(entry.parameters)
        inputs = list(_inputs(request))
        wanted = [
            Wanted(entry.name, entry.parameters["classification"].int64_param)
            for entry in request.outputs
        ]
        outputs = await model.infer(inputs, wanted, ticket.deadline)
        response.model_name, response.model_version = model.name, model.version
        for name, array in outputs.items():
            response.outputs.add(name=name, datatype=tensors.datatype_of(array), shape=array.shape)
            response.raw_output_contents.append(bytes(tensors.to_bytes(array)))


def _inputs(request: Message) -> Iterator[tuple[str, Array]]:
    raw, count = request.raw_input_contents, len(request.inputs)
    if len(raw) not in (0, count):
        raise Refusal(f"expected raw_input_contents for each of {count} inputs, got {len(raw)}")
    for index, entry in enumerate(request.inputs):
        given = tensors.Input(entry.name, entry.datatype, list(entry.shape))
        contents = [values for _, values in entry.contents.ListFields()]
        if len(contents) + bool(raw) > 1:
            raise given.refusal("expected its values in one place, got them in several")
        if raw:
            yield entry.name, given.from_bytes(raw[index])
        else:
            yield entry.name, given.from_list(list(*contents))
