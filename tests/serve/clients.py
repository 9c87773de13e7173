"""Triton's clients behind one interface, and plain HTTP for what they would not send."""

import http.client
import json
import socket

import numpy as np
import tritonclient.grpc
import tritonclient.http
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from servers import PATIENCE

WAYS = ("json", "binary", "grpc")

_STATUSES = {
    "StatusCode.INVALID_ARGUMENT": 400,
    "StatusCode.NOT_FOUND": 404,
    "StatusCode.RESOURCE_EXHAUSTED": 413,
    "StatusCode.UNAVAILABLE": 503,
    "StatusCode.DEADLINE_EXCEEDED": 504,
}


class Refused(Exception):
    """Its text starts with the status, as HTTP has it."""


class Client:
    """For one thread."""

    def __init__(self, server, way):
        self.way = way
        if way == "grpc":
            self.module = tritonclient.grpc
            self.triton = self.module.InferenceServerClient(server.grpc)
        else:
            self.module = tritonclient.http
            self.triton = self.module.InferenceServerClient(server.http, network_timeout=PATIENCE)
        self._encoding = {} if way == "grpc" else {"binary_data": way == "binary"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.triton.close()

    def inputs(self, feeds):
        return [
            self.module.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(
                x, **self._encoding
            )
            for name, x in feeds.items()
        ]

    def result(self, model, feeds, outputs=("y",), class_count=0, **options):
        wanted = [
            self.module.InferRequestedOutput(name, class_count=class_count, **self._encoding)
            for name in outputs
        ]
        try:
            return self.triton.infer(model, self.inputs(feeds), outputs=wanted, **options)
        except InferenceServerException as error:
            status = _STATUSES.get(error.status(), error.status())
            raise Refused(f"{status} {error.message()}") from None

    def y(self, model, x, **options):
        return self.result(model, {"x": np.asarray(x)}, **options).as_numpy("y")


def infer(server, model, x, way="binary", **options):
    with Client(server, way) as client:
        return client.y(model, x, **options)


def ask(server, path, body=None, headers=None):
    """The status, and the answer's JSON if it is that."""
    connection = http.client.HTTPConnection(server.http, timeout=PATIENCE)
    try:
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, text, headers or {})
        response = connection.getresponse()
        is_json = response.getheader("content-type") == "application/json"
        return response.status, json.load(response) if is_json else response.read()
    finally:
        connection.close()


def request_for(x, datatype="INT64"):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": np.shape(x), "data": x}]}


def begin(server, model, request, sent=None):
    """A connection that has sent a request, or only the first `sent` bytes of its body."""
    host, port = server.http.rsplit(":", 1)
    connection = socket.create_connection((host, int(port)), PATIENCE)
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: {server.http}\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:sent])
    return connection


def answer_on(connection):
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)


def metric(server, name, **labels):
    families = text_string_to_metric_families(ask(server, "/metrics")[1].decode())
    samples = (sample for family in families for sample in family.samples)
    return sum(
        sample.value
        for sample in samples
        if sample.name == f"ferrule_{name}" and labels.items() <= sample.labels.items()
    )
