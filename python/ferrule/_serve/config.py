"""Triton's config.pbtxt."""

import re
from pathlib import Path

from google.protobuf import text_format

from ferrule._errors import InvalidModel, Unsupported
from ferrule._serve.messages import Message, messages

NAME = "config.pbtxt"

_ENGINES = {"", "ferrule", "onnxruntime", "onnxruntime_onnx", "tensorrt", "tensorrt_plan"}
_LACKING = {"sequence_batching", "ensemble_scheduling", "batch_input", "batch_output"}
_SKIPPED = {  # They only tune Triton.
    *("cc_model_filenames", "instance_group", "metric_tags", "model_metrics", "model_operations"),
    *("model_repository_agents", "model_transaction_policy", "model_warmup", "optimization"),
    *("response_cache", "runtime"),
}

# A string, a comment, a bracket, or a word and the bracket or colon that makes it a field's name.
_TOKEN = re.compile(
    r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*|[{}<>]|\w+(?=(?:\s|#.*\n)*([:{<\[]))"""
)


def read(folder: Path) -> Message:
    """That of a model's folder, or an empty one."""
    config, path = messages.Config(), folder / NAME
    if not path.exists():
        return config
    try:
        text_format.Parse(_prepared(read_text(path)), config, allow_unknown_field=True)
    except (text_format.ParseError, RecursionError, ValueError) as error:
        raise InvalidModel(f"{path}: {error}") from None
    policy = config.version_policy
    chooses = policy.HasField("latest") or policy.HasField("all") or policy.specific.versions
    if config.HasField("version_policy") and not chooses:
        raise InvalidModel(f"{path}: version_policy: expected latest, all or specific versions")
    lacking = {field.name for field, _ in config.ListFields()} & _LACKING
    if lacking := lacking or {config.platform, config.backend} - _ENGINES:
        raise Unsupported(f"{path}: ferrule serves single ONNX models, and has no {min(lacking)}")
    return config


def _prepared(text: str) -> str:
    """Makes up for how the parser skips unknown fields: it would skip a misspelt one too, and it
    skips a list only after a colon, which the format lets people leave out."""
    depth, known = 0, {*messages.Config.DESCRIPTOR.fields_by_name, *_SKIPPED}

    def prepare(token: re.Match[str]) -> str:
        nonlocal depth
        depth += (token[0] in ("{", "<")) - (token[0] in ("}", ">"))
        if token[1] and depth == 0 and token[0] not in known:
            raise ValueError(f'there is no field "{token[0]}"')
        return f"{token[0]}:" if token[1] == "[" else token[0]

    return _TOKEN.sub(prepare, text)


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
