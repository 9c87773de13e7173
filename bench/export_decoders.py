"""Makes the 4-bit decoders of bench.decoders in .cache/models, skipping those there.

Each becomes a folder for onnxruntime-genai, with the same weights for llama.cpp in model.gguf.
"""

import argparse
import ctypes
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import torch
import transformers

from bench.decoders import DECODERS, SMOLLM, folder_of

GGUF_LAYERS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def load(name: str) -> transformers.PreTrainedModel:
    if name == "smollm2-135m":
        return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(
        SMOLLM,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=22,
        num_attention_heads=32,
        num_key_value_heads=4,
        initializer_range=0.02,
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def write_gguf(model: transformers.PreTrainedModel, file: Path) -> None:
    """In float16, and without a vocabulary: the benchmark feeds tokens."""
    config, weights = model.config, model.state_dict()
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")

    names = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    for layer in range(config.num_hidden_layers):
        names |= {f"model.layers.{layer}.{a}": f"blk.{layer}.{b}" for a, b in GGUF_LAYERS.items()}
    for theirs, ours in names.items():
        x = weights[f"{theirs}.weight"]
        if ours.endswith(("attn_q", "attn_k")):  # llama.cpp rotates neighbours, not halves.
            x = x.reshape(-1, 2, config.head_dim // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        writer.add_tensor(f"{ours}.weight", (x.half() if x.ndim == 2 else x.float()).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize_gguf(source: Path, target: Path) -> None:
    """All matrices to Q4_0, the last one too, as in the ONNX file."""
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.pure = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, True
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not quantise {source}")


def export(name: str, scratch: Path) -> None:
    source, made = scratch / "source", scratch / "made"
    model = load(name)
    model.save_pretrained(source)
    transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(source)
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    builder += ["-i", str(source), "-o", str(made), "-c", str(scratch / "cache")]
    subprocess.run(
        [*builder, "-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"], check=True
    )
    write_gguf(model, scratch / "halves.gguf")
    quantize_gguf(scratch / "halves.gguf", made / "model.gguf")
    shutil.move(made, folder_of(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=DECODERS, help=", ".join(DECODERS))
    for name in parser.parse_args().models:
        if name not in DECODERS:
            parser.error(f"expected one of {DECODERS}, got {name}")
        if not folder_of(name).exists():
            folder_of(name).parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder_of(name).parent) as scratch:
                export(name, Path(scratch))


if __name__ == "__main__":
    main()
