"""The protocol over gRPC."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from ferrule._serve import tensors
from ferrule._serve.messages import Message, messages
from ferrule._serve.model import Wanted
from ferrule._serve.refusal import Refusal, stripped
from ferrule._serve.service import ClientLeft, Service, refuse_shared_memory
from ferrule._values import Array

_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.INTERNAL_SERVER_ERROR: grpc.StatusCode.INTERNAL,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT: grpc.StatusCode.DEADLINE_EXCEEDED,
}


def server(service: Service, stopping: asyncio.Event) -> Any:
    """One of grpc.aio, with no port. Once `stopping` is set, streams end after their request."""
    # gRPC logs a traceback for a client that leaves just before its status.
    logging.getLogger("grpc._cython.cygrpc").addFilter(
        lambda record: "ExecuteBatchError" not in record.getMessage()
    )
    options = {
        "grpc.max_receive_message_length": service.settings.max_message_bytes,
        "grpc.so_reuseport": 0,  # Or a second server would get half of the requests.
        "grpc.keepalive_time_ms": 60_000,  # Finds the clients that have frozen or vanished.
    }
    return grpc.aio.server(handlers=[_handler(service, stopping)], options=list(options.items()))


def _handler(service: Service, stopping: asyncio.Event) -> Any:
    def query(kind: Any, answer: Callable[[Message], Message]) -> Any:
        async def call(data: bytes, context: Any) -> bytes:
            with _told_to(context):
                return bytes(answer(_parsed(kind, data)).SerializeToString())
            return b""

        return grpc.unary_unary_rpc_method_handler(call)

    def model_ready(which: Message) -> Message:
        with contextlib.suppress(Refusal):
            service.model(which.name, which.version)
            return messages.Answer(yes=True)
        return messages.Answer()

    def model_metadata(which: Message) -> Message:
        return messages.ModelMetadata(**service.model_metadata(which.name, which.version))

    def model_config(which: Message) -> Message:
        return messages.ConfigResponse(config=service.model(which.name, which.version).config())

    async def infer(data: bytes, context: Any) -> None:
        response = messages.InferResponse()
        with _told_to(context):
            await _infer(service, data, response, lambda: _send(context, response))

    async def stream(_: object, context: Any) -> None:
        with _told_to(context):
            while (data := await _next(context, stopping)) is not grpc.aio.EOF:
                await infer_in_stream(data, context)

    async def infer_in_stream(data: bytes, context: Any) -> None:
        response = messages.StreamResponse()
        response.infer_response.parameters["triton_final_response"].bool_param = True
        try:
            await _infer(service, data, response.infer_response, lambda: _send(context, response))
        except Exception as error:
            response.error_message = str(Refusal.of(error))
            await _send(context, response)

    empty, name = messages.Empty, messages.ModelName
    methods = {
        "ServerLive": query(empty, lambda _: messages.Answer(yes=True)),
        "ServerReady": query(empty, lambda _: messages.Answer(yes=service.is_ready)),
        "ServerMetadata": query(empty, lambda _: messages.ServerMetadata(**service.metadata())),
        "RepositoryIndex": query(empty, lambda _: messages.Index(models=service.index())),
        "ModelReady": query(name, model_ready),
        "ModelMetadata": query(name, model_metadata),
        "ModelConfig": query(name, model_config),
        # A stream of one message is the same on the wire, and tells when the answer has left.
        "ModelInfer": grpc.unary_stream_rpc_method_handler(infer),
        "ModelStreamInfer": grpc.stream_stream_rpc_method_handler(stream),
    }
    return grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)


@contextlib.contextmanager
def _told_to(context: Any) -> Iterator[None]:
    """Makes a failure the call's status."""
    try:
        yield
    except ClientLeft as left:
        stripped(left)
        context.set_code(grpc.StatusCode.CANCELLED)
    except Exception as error:
        refusal = Refusal.of(error)
        context.set_code(_CODES[refusal.status])
        context.set_details(str(refusal))


async def _send(context: Any, message: Message) -> None:
    """It has no time limit: gRPC cannot drop an unread answer, so that must keep its ticket."""
    try:
        await context.write(message.SerializeToString())
    except grpc.aio.BaseError:
        raise ClientLeft from None


async def _next(context: Any, stopping: asyncio.Event) -> Any:
    waits = read, _ = asyncio.create_task(context.read()), asyncio.create_task(stopping.wait())
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        if read.done() and not stopping.is_set():
            return read.result()
        raise Refusal("the server is stopping", HTTPStatus.SERVICE_UNAVAILABLE)
    finally:
        for each in waits:
            each.cancel()


def _parsed(kind: Any, data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise Refusal("the request is not a valid message of this method") from None


async def _infer(
    service: Service, data: bytes, response: Message, send: Callable[[], Awaitable[None]]
) -> None:
    """Fills in `response`, and calls `send` while the request still has its ticket."""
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
        await send()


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
