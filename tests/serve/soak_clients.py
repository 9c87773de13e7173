"""Clients that can also send what tritonclient would not, and leave when it would not."""

import http.client
import json
import time

import numpy as np
import tritonclient.grpc
from tritonclient.utils import (
    InferenceServerException,
    np_to_triton_dtype,
    triton_to_np_dtype,
)

PATIENCE = 60  # Seconds, after which the server counts as hung.
JSON_LENGTH = "Inference-Header-Content-Length"


class Failed(Exception):
    """The server's error: an HTTP status or the name of a gRPC code, and the cause."""

    def __init__(self, status, cause):
        super().__init__(status, cause)
        self.status, self.cause = status, cause


class Http:
    def __init__(self, server, binary):
        self.name = "HTTP binary" if binary else "HTTP JSON"
        self.binary = binary
        self.connection = http.client.HTTPConnection(server.http, timeout=PATIENCE)

    def close(self):
        self.connection.close()

    def encode(self, feeds, claimed_shapes):
        inputs = [
            {
                "name": name,
                "datatype": np_to_triton_dtype(array.dtype),
                "shape": claimed_shapes.get(name, array.shape),
                **(
                    {"parameters": {"binary_data_size": array.nbytes}}
                    if self.binary
                    else {"data": array.ravel().tolist()}
                ),
            }
            for name, array in feeds.items()
        ]
        request = {"inputs": inputs, "parameters": {"binary_data_output": self.binary}}
        head = json.dumps(request).encode()
        if not self.binary:
            return head, {}
        return b"".join([head, *feeds.values()]), {JSON_LENGTH: len(head)}

    def get(self, path):
        self.connection.request("GET", path)
        return self.connection.getresponse().read().decode()

    def send(self, model, body, headers):
        self.connection.request("POST", f"/v2/models/{model}/infer", body, headers)

    def post(self, model, body, headers):
        self.send(model, body, headers)
        response = self.connection.getresponse()
        content = response.read()
        at = int(response.getheader(JSON_LENGTH, len(content)))
        answer = json.loads(content[:at])
        if response.status != 200:
            raise Failed(response.status, answer["error"])
        outputs = {}
        for output in answer["outputs"]:
            dtype = triton_to_np_dtype(output["datatype"])
            if self.binary:
                start, at = at, at + output["parameters"]["binary_data_size"]
                array = np.frombuffer(content[start:at], dtype)
            else:
                array = np.array(output["data"], dtype)
            outputs[output["name"]] = array.reshape(output["shape"])
        return outputs

    def infer(self, model, feeds, **claimed_shapes):
        return self.post(model, *self.encode(feeds, claimed_shapes))

    def leave(self, model, feeds, after, part=1):
        """Sends that part of the request, and hangs up after so many seconds."""
        body, headers = self.encode(feeds, {})
        self.send(model, body[: int(part * len(body))], headers | {"Content-Length": len(body)})
        time.sleep(after)
        self.connection.close()


class Grpc:
    name = "gRPC"

    def __init__(self, server):
        own_connection = ("grpc.use_local_subchannel_pool", 1)
        options = [own_connection, ("grpc.max_receive_message_length", -1)]
        self.client = tritonclient.grpc.InferenceServerClient(server.grpc, channel_args=options)

    def close(self):
        self.client.close()

    def encode(self, feeds, claimed_shapes):
        return [
            tritonclient.grpc.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            .set_data_from_numpy(array)
            .set_shape(claimed_shapes.get(name, array.shape))
            for name, array in feeds.items()
        ]

    def infer(self, model, feeds, **claimed_shapes):
        inputs = self.encode(feeds, claimed_shapes)
        try:
            answer = self.client.infer(model, inputs, client_timeout=PATIENCE)
        except InferenceServerException as error:
            raise Failed(error.status().removeprefix("StatusCode."), error.message()) from None
        return {each.name: answer.as_numpy(each.name) for each in answer.get_response().outputs}

    def leave(self, model, feeds, after):
        call = self.client.async_infer(model, self.encode(feeds, {}), lambda result, error: None)
        time.sleep(after)
        call.cancel()
