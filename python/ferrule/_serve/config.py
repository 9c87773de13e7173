"""Triton's config.pbtxt."""

import re
from pathlib import Path

from google.protobuf import text_format

from ferrule._errors import InvalidModel, Unsupported
from ferrule._serve.messages import Message, messages

NAME = "config.pbtxt"

_ENGINES = {"", "ferrule", "onnxruntime", "onnxruntime_onnx", "tensorrt", "tensorrt_plan"}
_LACKING = {"sequence_batching", "ensemble_scheduling", "batch_input", "batch_output"}

# The parser skips an unknown list only after a colon, which the format lets people leave out.
_BEFORE_LIST = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*)|(\w)(?=\s*\[)""")


def read(folder: Path) -> Message:
    """That of a model's folder, or an empty one. Fields that only tune Triton are skipped."""
    config, path = messages.Config(), folder / NAME
    if not path.exists():
        return config
    try:
        text = _BEFORE_LIST.sub(lambda match: match[1] or f"{match[2]}:", read_text(path))
        text_format.Parse(text, config, allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise InvalidModel(f"{path}: {error}") from None
    lacking = {field.name for field, _ in config.ListFields()} & _LACKING
    if lacking := lacking or {config.platform, config.backend} - _ENGINES:
        raise Unsupported(f"{path}: ferrule serves single ONNX models, and has no {min(lacking)}")
    return config


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise InvalidModel(f"{path}: expected text in UTF-8: {error}") from None


def chosen_versions(config: Message, present: list[int]) -> list[int]:
    policy = config.version_policy
    if policy.HasField("specific"):
        return sorted(policy.specific.versions)
    return sorted(present)[0 if policy.HasField("all") else -(policy.latest.num_versions or 1) :]
