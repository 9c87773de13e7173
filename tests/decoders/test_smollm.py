"""SmolLM2-135M at 4 bits keeps its quality, and runs in other people's programs unchanged.

`make test-decoders` makes the model and installs those.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ferrule
from bench.decoders import ROOT, SMOLLM, folder_of

FOLDER = folder_of("smollm2-135m")
PROGRAMS = Path(__file__).parent / "programs"
FERRULE = ROOT / "build/release/ferrule"
TOKENIZER = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
PROMPTS = ["The history of the steam engine begins", "def fibonacci(n):", "To bake bread, first"]

# Rounding activations to int8 moves the gap between two logits by up to about this, on any engine.
NEAR_TIE = 0.5


@pytest.fixture(scope="module")
def in_float32():
    """The same 4-bit weights, with activations that are not rounded."""
    model = onnx.load(FOLDER / "model.onnx")
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 1
    return model.SerializeToString()


def logits_of(session, tokens):
    empty = np.zeros((1, 3, 0, 64), np.float32)
    feeds = {each.name: empty for each in session.get_inputs() if "past" in each.name}
    feeds |= {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), int)}
    return session.run(["logits"], feeds)[0][0]


def perplexity(session):
    tokens = TOKENIZER.encode(topics["execmodel"] + topics["objects"] + topics["types"]).ids[:4096]
    losses = []
    for part in np.reshape(tokens, (-1, 1024)):
        logits = logits_of(session, part)[:-1]
        losses.append(np.logaddexp.reduce(logits, 1) - logits[np.arange(len(logits)), part[1:]])
    return np.exp(np.mean(losses, dtype=float))


def test_perplexity_is_that_of_float32(in_float32):
    expected = perplexity(onnxruntime.InferenceSession(in_float32))
    exact = perplexity(ferrule.InferenceSession(in_float32))
    rounded = perplexity(ferrule.InferenceSession(FOLDER / "model.onnx"))
    print(f"perplexity: {expected:.3f} in float32, {exact:.3f} and with int8 {rounded:.3f} here")
    assert exact == pytest.approx(expected, rel=1e-4)
    assert rounded == pytest.approx(expected, rel=0.01)


def on_both(*command, **variables):
    """The tokens that a program writes on ONNX Runtime, and under `ferrule exec`."""
    results = []
    for before in ([], [FERRULE, "exec", "--"]):
        environment = os.environ | variables | {"FERRULE_LOG": "1"}
        done = subprocess.run([*before, *command], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert bool(re.search(r"ferrule.*(ran|has ended) on cpu", done.stderr)) == bool(before)
        results.append(json.loads(done.stdout.splitlines()[-1]))
    assert len(results[0]) > 20
    return results


def assert_alike_until_a_near_tie(theirs, ours):
    first = next((i for i, (a, b) in enumerate(zip(theirs, ours, strict=False)) if a != b), None)
    print(f"{first or len(ours)} tokens agree: {TOKENIZER.decode(ours)!r}")
    if first is not None:
        logits = logits_of(onnxruntime.InferenceSession(FOLDER / "model.onnx"), theirs[:first])[-1]
        gap = abs(logits[theirs[first]] - logits[ours[first]])
        print(f"the next two are {gap:.3f} apart")
        assert gap < NEAR_TIE


@pytest.mark.parametrize("prompt", PROMPTS)
def test_onnxruntime_genai(prompt):
    assert_alike_until_a_near_tie(
        *on_both(sys.executable, PROGRAMS / "with_genai.py", FOLDER, prompt)
    )


def test_the_docs_programs_write_the_same_text(tmp_path):
    (tmp_path / "smollm2").symlink_to(FOLDER)
    page = (ROOT / "docs/language-models.md").read_text()
    texts = [
        subprocess.check_output([FERRULE, "exec", "--", sys.executable, "-c", code], cwd=tmp_path)
        for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    ]
    assert len(texts) == 2 and texts[0] == texts[1] and b"18th century" in texts[0]


def test_transformers_js(tmp_path):
    (tmp_path / "onnx").mkdir()
    model = onnx.load(FOLDER / "model.onnx")
    for past in model.graph.input[2:]:  # The library makes an empty cache from this size.
        past.type.tensor_type.shape.dim[3].dim_value = 64
    onnx.save(model, tmp_path / "onnx/model_q4.onnx")
    for name in (
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ):
        shutil.copy(hf_hub_download(SMOLLM, name), tmp_path)
    packages = str(ROOT / ".cache/transformers-js/node_modules")
    command = "node", PROGRAMS / "with_transformers.cjs", tmp_path, PROMPTS[0]
    assert_alike_until_a_near_tie(*on_both(*command, NODE_PATH=packages))


def test_optimum(tmp_path):
    """Its own export, which is in float32 and spells attention out."""
    programs = ROOT / ".cache/optimum-venv/bin"
    subprocess.run([programs / "optimum-cli", "export", "onnx", "-m", SMOLLM, tmp_path], check=True)
    theirs, ours = on_both(programs / "python", PROGRAMS / "with_optimum.py", tmp_path, PROMPTS[0])
    assert ours == theirs
