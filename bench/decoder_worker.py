"""One engine's side of bench.decoders: python -m bench.decoder_worker genai|llama FOLDER THREADS.

For each line that it reads, it takes a prompt and then decodes greedily. It prints the seconds of
both, and its peak memory in bytes. Only Linux tells that.
"""

import ctypes
import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

PROMPT_TOKENS = 512
NEW_TOKENS = 64
CAPACITY = 768
PROMPT = np.random.default_rng(0).integers(100, 40_000, PROMPT_TOKENS, np.int32)


def genai(folder: Path, threads: int) -> Iterator[None]:
    """Yields before each prompt, after it, and after the last token."""
    import onnxruntime_genai as og

    config = og.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model = og.Model(config)
    search = og.GeneratorParams(model)
    search.set_search_options(max_length=CAPACITY, min_length=CAPACITY)
    while True:
        generator = og.Generator(model, search)
        yield
        generator.append_tokens(PROMPT)
        generator.generate_next_token()
        yield
        for _ in range(NEW_TOKENS):
            generator.generate_next_token()
        yield
        del generator


def llama(folder: Path, threads: int) -> Iterator[None]:
    """The same, with the defaults of llama.cpp's C interface."""
    import llama_cpp as api

    quiet = api.llama_log_callback(lambda *_: None)
    api.llama_log_set(quiet, ctypes.c_void_p())
    api.llama_backend_init()
    file = bytes(folder / "model.gguf")
    model = api.llama_model_load_from_file(file, api.llama_model_default_params())
    options = api.llama_context_default_params()
    options.n_ctx, options.n_threads, options.n_threads_batch = CAPACITY, threads, threads
    context = api.llama_init_from_model(model, options)
    size = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def next_token(tokens: np.typing.NDArray[np.int32]) -> np.typing.NDArray[np.int32]:
        first = tokens.ctypes.data_as(ctypes.POINTER(ctypes.c_int32))
        if api.llama_decode(context, api.llama_batch_get_one(first, len(tokens))):
            raise RuntimeError("llama_decode failed")
        logits = np.ctypeslib.as_array(api.llama_get_logits_ith(context, -1), (size,))
        return np.array([logits.argmax()], np.int32)

    while True:
        api.llama_memory_clear(api.llama_get_memory(context), True)
        yield
        token = next_token(PROMPT)
        yield
        for _ in range(NEW_TOKENS):
            token = next_token(token)
        yield


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    program, folder, threads = sys.argv[1:]
    stages = {"genai": genai, "llama": llama}[program](Path(folder), int(threads))
    for _ in sys.stdin:
        times = []
        for _stage in zip(range(3), stages, strict=False):
            times.append(time.perf_counter())
        print(times[1] - times[0], times[2] - times[1], peak_bytes(), flush=True)


if __name__ == "__main__":
    main()
