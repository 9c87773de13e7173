"""The protocol's messages, and the part of Triton's model configuration that the server uses.

They have a pool of their own, so that a process may import Triton's client too.
"""

from types import SimpleNamespace
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ferrule._serve import tensors

Message: TypeAlias = Any

# A field is its number, type and name. T[] is repeated, and T{} is a map from strings.
_MESSAGES = {
    "Empty": "",
    "Answer": "1 bool yes",
    "ServerMetadata": "1 string name, 2 string version, 3 string[] extensions",
    "ModelName": "1 string name, 2 string version",
    "TensorMetadata": "1 string name, 2 string datatype, 3 int64[] shape",
    "ModelMetadata": """1 string name, 2 string[] versions, 3 string platform,
        4 TensorMetadata[] inputs, 5 TensorMetadata[] outputs""",
    "IndexEntry": "1 string name, 2 string version, 3 string state",
    "Index": "1 IndexEntry[] models",
    "Parameter": "1 bool bool_param, 2 int64 int64_param, 3 string string_param",
    "Contents": """1 bool[] bool_contents, 2 int32[] int_contents, 3 int64[] int64_contents,
        4 uint32[] uint_contents, 5 uint64[] uint64_contents, 6 float[] fp32_contents,
        7 double[] fp64_contents, 8 bytes[] bytes_contents""",
    "Tensor": """1 string name, 2 string datatype, 3 int64[] shape, 4 Parameter{} parameters,
        5 Contents contents""",
    "RequestedOutput": "1 string name, 2 Parameter{} parameters",
    "InferRequest": """1 string model_name, 2 string model_version, 3 string id, 5 Tensor[] inputs,
        6 RequestedOutput[] outputs, 7 bytes[] raw_input_contents""",
    "InferResponse": """1 string model_name, 2 string model_version, 3 string id,
        4 Parameter{} parameters, 5 Tensor[] outputs, 6 bytes[] raw_output_contents""",
    "StreamResponse": "1 string error_message, 2 InferResponse infer_response",
    "Reshape": "1 int64[] shape",
    "ConfigInput": """1 string name, 2 DataType data_type, 3 Format format, 4 int64[] dims,
        5 Reshape reshape, 8 bool optional""",
    "ConfigOutput": """1 string name, 2 DataType data_type, 3 int64[] dims, 4 string label_filename,
        5 Reshape reshape""",
    "Latest": "1 uint32 num_versions",
    "Specific": "1 int64[] versions",
    "VersionPolicy": "1 Latest latest, 2 Empty all, 3 Specific specific",
    "DynamicBatching": "2 uint64 max_queue_delay_microseconds",
    "ConfigParameter": "1 string string_value",
    "Config": """1 string name, 2 string platform, 3 VersionPolicy version_policy,
        4 int32 max_batch_size, 5 ConfigInput[] input, 6 ConfigOutput[] output,
        8 string default_model_filename, 11 DynamicBatching dynamic_batching,
        13 Empty sequence_batching, 14 ConfigParameter{} parameters, 15 Empty ensemble_scheduling,
        17 string backend, 20 Empty[] batch_input, 21 Empty[] batch_output""",
    "ConfigResponse": "1 Config config",
}
FORMATS = ["FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW"]
DATA_TYPES = ["TYPE_INVALID", *map(tensors.config_name, tensors.DTYPES)]
_ENUMS = {"DataType": DATA_TYPES, "Format": FORMATS}


def _add_field(message: Message, number: str, kind: str, name: str) -> None:
    field = message.field.add(name=name, number=int(number))
    element = kind.rstrip("[]{}")
    field.label = field.LABEL_OPTIONAL if element == kind else field.LABEL_REPEATED
    if kind.endswith("{}"):
        entry = message.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
        _add_field(entry, "1", "string", "key")
        _add_field(entry, "2", element, "value")
        field.type, field.type_name = field.TYPE_MESSAGE, f".{message.name}.{entry.name}"
    elif element.islower():
        field.type = getattr(field, f"TYPE_{element.upper()}")
    else:
        field.type = field.TYPE_ENUM if element in _ENUMS else field.TYPE_MESSAGE
        field.type_name = f".{element}"


def _classes() -> SimpleNamespace:
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", syntax="proto3")
    for name, values in _ENUMS.items():
        file.enum_type.add(
            name=name, value=[{"name": v, "number": i} for i, v in enumerate(values)]
        )
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in filter(None, fields.split(",")):
            _add_field(message, *field.split())
    return SimpleNamespace(**message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


messages = _classes()
