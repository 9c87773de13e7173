"""A seeded decoder of one layer, as onnxruntime-genai's builder writes them."""

import json

import numpy as np
import onnx
from onnx import numpy_helper

GRAPH = """
<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
g (int64[batch, steps] input_ids, int64[batch, total] attention_mask,
   float[batch, 1, past, 16] past_key_0, float[batch, 1, past, 16] past_value_0)
=> (float[batch, steps, 64] logits,
    float[batch, 1, total, 16] present_key_0, float[batch, 1, total, 16] present_value_0)
<int64[1] one = {1}, int64 axis = {1}> {
    lengths = ReduceSum<keepdims = 0>(attention_mask, one)
    wide_last = Sub(lengths, one)
    last = Cast<to = 6>(wide_last)
    shape = Shape(attention_mask)
    wide_total = Gather(shape, axis)
    total = Cast<to = 6>(wide_total)
    x = com.microsoft.GatherBlockQuantized<block_size = 32>(table, input_ids, table_scales)
    qkv = com.microsoft.MatMulNBits<K = 32, N = 64, block_size = 32>(x, inner, inner_scales)
    y, present_key_0, present_value_0 = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (qkv, "", "", past_key_0, past_value_0, last, total, cosines, sines)
    sum = Add(x, y)
    logits = com.microsoft.MatMulNBits<K = 32, N = 64, block_size = 32>(sum, outer, outer_scales)
}"""


def save(folder):
    random = np.random.default_rng(0)
    angles = np.arange(64)[:, None] / 2.0 ** np.arange(8)
    weights = {"cosines": np.cos(angles, dtype="f4"), "sines": np.sin(angles, dtype="f4")}
    for name, shape in {"table": (64, 16), "inner": (64, 1, 16), "outer": (64, 1, 16)}.items():
        weights[name] = random.integers(0, 256, shape, np.uint8)
        weights[f"{name}_scales"] = random.choice(np.float32([-0.1, 0.1]), (64, 1))
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, folder / "model.onnx")
    decoder = {
        "filename": "model.onnx",
        "head_size": 16,
        "hidden_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "num_hidden_layers": 1,
        "inputs": {"past_key_names": "past_key_%d", "past_value_names": "past_value_%d"},
        "outputs": {
            "present_key_names": "present_key_%d",
            "present_value_names": "present_value_%d",
        },
    }
    sizes = {"vocab_size": 64, "context_length": 64, "pad_token_id": 0, "eos_token_id": 0}
    config = {
        "model": {"type": "llama", "decoder": decoder, **sizes},
        "search": {"past_present_share_buffer": True, "min_length": 40},
    }
    (folder / "genai_config.json").write_text(json.dumps(config))
