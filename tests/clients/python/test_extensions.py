"""onnxruntime-extensions, a library of custom operators."""

import numpy as np
import onnx
from both_engines import from_hub, on_both
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper

TEXTS = ["Hello world", "Twelve brass hinges cost 386.50, don't they?", "Ein naïves Café", "x"]


def save_text_model(path):
    """Two tokenizers, before and after ordinary operators."""
    words = (from_hub("Xenova/all-MiniLM-L6-v2", "vocab.txt") / "vocab.txt").read_text()
    gpt2 = from_hub("distilbert/distilgpt2", "vocab.json", "merges.txt")
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17, "ai.onnx.contrib": 1]>
    g (string[1] text) => (int64[n] bert, float[4] embedding, int64[1, m] gpt2, string[1] decoded)
    <string[1] digit = {"[0-9]"}, string[1] zero = {"0"}, int64[1, 2] unused = {0, 0}> {
        masked = ai.onnx.contrib.StringECMARegexReplace(text, digit, zero)
        bert, types, mask = ai.onnx.contrib.BertTokenizer<strip_accents = 1>(masked)
        rows = Gather(table, bert)
        embedding = ReduceMean<axes = [0], keepdims = 0>(rows)
        gpt2, attention = ai.onnx.contrib.GPT2Tokenizer(text)
        same = Mul(bert, mask)
        decoded = ai.onnx.contrib.BertTokenizerDecoder<skip_special_tokens = 1>(same, unused)
    }""")
    vocabularies = {
        "BertTokenizer": {"vocab_file": words},
        "BertTokenizerDecoder": {"vocab_file": words},
        "GPT2Tokenizer": {
            "vocab": (gpt2 / "vocab.json").read_text(),
            "merges": (gpt2 / "merges.txt").read_text(),
        },
    }
    for node in model.graph.node:
        for name, text in vocabularies.get(node.op_type, {}).items():
            node.attribute.append(helper.make_attribute(name, text))
    table = np.random.default_rng(0).random((len(words.splitlines()), 4), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    onnx.save(model, path)


def test_tokenizers(tmp_path):
    save_text_model(tmp_path / "model.onnx")
    real, ours, runs = on_both(tmp_path, "extensions_tokenize.py", "model.onnx", *TEXTS)
    assert ours["together"] == ours["alone"] * 20
    for got, expected in zip(ours["alone"], real["alone"], strict=True):
        assert_allclose(got.pop("embedding"), expected.pop("embedding"), rtol=1e-6)
        assert got == expected
    hello = {"bert": [101, 7592, 2088, 102], "gpt2": [[15496, 995]], "decoded": ["hello world"]}
    assert ours["alone"][0] == hello
    assert runs == {"cpu": 21 * len(TEXTS)}


def test_operators_in_python(tmp_path):
    real, ours, runs = on_both(tmp_path, "extensions_python.py")
    assert ours == real
    assert ours[0] == [["STOP!", "CAFÉ!"], [], []]
    assert ours[4] == [["STOP!", "CAFÉ!"], [-9, -16], [3, 4]]
    assert runs == {"cpu": 20}
