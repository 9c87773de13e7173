"""The JSON of an inference over HTTP, and the binary tensors that may follow it."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import orjson

from ferrule._serve import tensors
from ferrule._serve.model import Model, Wanted
from ferrule._serve.refusal import Refusal, quoted
from ferrule._serve.service import refuse_shared_memory
from ferrule._values import Array

T = TypeVar("T")

JSON_LENGTH = "Inference-Header-Content-Length"

_KINDS = {
    bool: "true or false",
    dict: "an object",
    int: "a whole number",
    list: "a list",
    str: "a string",
}


@dataclass
class Inference:
    """A decoded request."""

    inputs: list[tuple[str, Array]] = field(default_factory=list)
    wanted: list[Wanted] = field(default_factory=list)
    id: str = ""
    is_binary: bool = False
    """For the outputs that do not say."""
    binary_outputs: dict[str, bool] = field(default_factory=dict)


def decode(body: memoryview, json_length: int | None, model: Model) -> Inference:
    if json_length == 0:
        return _raw(body, model)
    if json_length is not None and json_length > len(body):
        raise Refusal(f"{JSON_LENGTH} is {json_length}, but the body has {len(body)} bytes")
    request = parse_object(body[:json_length])
    rest = body[len(body) if json_length is None else json_length :]
    inference = Inference(
        id=_member(request, "id", str, ""),
        is_binary=_member(_parameters(request), "binary_data_output", bool, False),
    )
    for entry in _objects(request, "inputs", None):
        name, datatype = _member(entry, "name", str), _member(entry, "datatype", str)
        given = tensors.Input(name, datatype, _member(entry, "shape", list))
        parameters = _parameters(entry)
        if "binary_data_size" not in parameters:
            inference.inputs.append((name, given.from_list(_member(entry, "data", list))))
            continue
        size = _member(parameters, "binary_data_size", int)
        if "data" in entry:
            raise given.refusal("expected either data or binary_data_size, got both")
        if not 0 <= size <= len(rest):
            raise given.refusal(f"binary_data_size is {size}, but {len(rest)} bytes are left")
        inference.inputs.append((name, given.from_bytes(rest[:size])))
        rest = rest[size:]
    if rest:
        raise Refusal(f"the body has {len(rest)} bytes that belong to no input")
    for entry in _objects(request, "outputs", []):
        name, parameters = _member(entry, "name", str), _parameters(entry)
        inference.wanted.append(Wanted(name, _member(parameters, "classification", int, 0)))
        inference.binary_outputs[name] = _member(
            parameters, "binary_data", bool, inference.is_binary
        )
    return inference


def encode(inference: Inference, model: Model, outputs: dict[str, Array]) -> list[memoryview]:
    """The JSON, and then each binary tensor."""
    entries, binaries = [], []
    for name, array in outputs.items():
        entry: dict[str, Any] = {"name": name, "datatype": tensors.datatype_of(array)}
        entry["shape"] = array.shape
        if inference.binary_outputs.get(name, inference.is_binary):
            binaries.append(tensors.to_bytes(array))
            entry["parameters"] = {"binary_data_size": len(binaries[-1])}
        else:
            entry["data"] = _json_data(array.ravel())
        entries.append(entry)
    answer = {"model_name": model.name, "model_version": model.version}
    if inference.id:
        answer["id"] = inference.id
    try:
        text = orjson.dumps({**answer, "outputs": entries}, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:
        raise Refusal("the id or an output is not UTF-8, which only binary_data allows") from None
    return [memoryview(text), *binaries]


def parse_object(text: memoryview) -> dict[str, Any]:
    """Python's parser takes NaN, Infinity and UTF-16, which clients do send."""
    try:
        content = json.loads(bytes(text))
    except (ValueError, RecursionError) as error:
        raise Refusal(f"expected a JSON object: {error}") from None
    if not isinstance(content, dict):
        raise Refusal(f"expected a JSON object, got {type(content).__name__}")
    return content


def _raw(body: memoryview, model: Model) -> Inference:
    """The body is the only input, and its size gives that of a dynamic axis."""
    ports = list(model.signature.inputs.values())
    shape = ports[0].shape if ports else []
    if shape.count(-1) > 1 and model.signature.has_batch_axis:
        shape = [1, *shape[1:]]
    if len(ports) != 1 or shape.count(-1) > 1:
        raise Refusal(
            "a body with no JSON needs a model of one input, with one dynamic axis at most"
        )
    name, datatype = ports[0].name, ports[0].datatype
    if datatype == "BYTES":
        array = tensors.Input(name, datatype, [abs(size) for size in shape]).from_list(
            [bytes(body)]
        )
    else:
        step = abs(math.prod(shape)) * tensors.DTYPES[datatype].itemsize or 1
        sizes = [len(body) // step if size == -1 else size for size in shape]
        array = tensors.Input(name, datatype, sizes).from_bytes(body)
    return Inference([(name, array)], is_binary=True)


def _json_data(values: Array) -> object:
    if values.dtype == object:
        return values.tolist()
    if not tensors.is_float(values):
        return values
    if values.itemsize < 4:
        values = values.astype(np.float32)
    # orjson would write null for NaN and the infinities alike.
    return values if np.isfinite(values).all() else orjson.Fragment(json.dumps(values.tolist()))


def _member(holder: dict[str, Any], key: str, kind: type[T], default: T | None = None) -> T:
    """null counts as missing."""
    value = default if holder.get(key) is None else holder[key]
    if type(value) is not kind:
        name = holder.get("name")
        where = f" of {quoted(name)}" if isinstance(name, str) else ""
        came = "nothing" if value is None else _KINDS.get(type(value), "a fraction")
        raise Refusal(f'"{key}"{where}: expected {_KINDS[kind]}, got {came}')
    return value


def _objects(holder: dict[str, Any], key: str, default: list[Any] | None) -> list[dict[str, Any]]:
    entries = _member(holder, key, list, default)
    if not all(isinstance(entry, dict) for entry in entries):
        raise Refusal(f'"{key}": expected a list of objects')
    return entries


def _parameters(holder: dict[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = _member(holder, "parameters", dict, {})
    refuse_shared_memory(parameters)
    return parameters
