"""Libraries that embed, search and translate text, with trained models from Hugging Face."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from both_engines import FERRULE, ROOT, from_hub, on_both, on_ferrule, on_real, output_of
from numpy.testing import assert_allclose

WITH_OPTIMUM = ROOT / ".cache/clients-optimum-venv/bin/python"
QUERY = "How do I make a loaf?"
DOCUMENTS = [
    "The train to the coast leaves at nine.",
    "Knead the dough, let it rise for an hour, and bake it in a hot oven.",
    "Whales sing.",
    "A mutex lets only one thread at a time into a critical section.",
]
BEST = 1


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """The model beside its tokenizer, and also in `onnx`: the libraries differ in that."""
    source = from_hub("Xenova/all-MiniLM-L6-v2", "*.json", "vocab.txt", "onnx/model.onnx")
    folder = tmp_path_factory.mktemp("minilm")
    (folder / "onnx").mkdir()
    for file in [*source.glob("*.*"), source / "onnx/model.onnx"]:
        (folder / file.name).symlink_to(file)
    (folder / "onnx/model.onnx").symlink_to(source / "onnx/model.onnx")
    return folder


@pytest.fixture(scope="module")
def without_the_real_package(tmp_path_factory):
    """A Python that has all of optimum's packages, through links, except onnxruntime."""
    venv = tmp_path_factory.mktemp("venv")
    python = venv / "bin/python"
    output_of(WITH_OPTIMUM, "-m", "venv", "--without-pip", venv)
    folders = []
    search_path = output_of(WITH_OPTIMUM, "-c", "import sys; print(*sys.path, sep=':')")
    for entry in search_path.split(":"):
        if entry.endswith("site-packages"):
            folders.append(tmp_path_factory.mktemp("packages"))
            for package in {*Path(entry).iterdir()} - {*Path(entry).glob("onnxruntime*")}:
                (folders[-1] / package.name).symlink_to(package)
    (own,) = venv.glob("lib/*/site-packages")
    (own / "base.pth").write_text("".join(f"{folder}\n" for folder in folders))
    alone = subprocess.run([python, "-c", "import onnxruntime"], capture_output=True, text=True)
    assert "No module named 'onnxruntime'" in alone.stderr
    return python


def assert_same_embeddings(ours, real):
    assert_allclose(ours, real, rtol=0, atol=1e-5)  # Each has the length 1.
    query, *documents = np.array(ours)
    assert np.argmax(documents @ query) == BEST


def test_fastembed(tmp_path, minilm):
    real, ours, runs = on_both(tmp_path, "fastembed_search.py", minilm, QUERY, *DOCUMENTS)
    assert_same_embeddings(ours, real)
    assert runs == {"cpu": 3}


def test_chromadb(tmp_path, minilm):
    cache = tmp_path / ".cache/chroma/onnx_models/all-MiniLM-L6-v2"
    cache.mkdir(parents=True)
    (cache / "onnx").symlink_to(minilm)
    real, ours, runs = on_both(tmp_path, "chromadb_search.py", QUERY, *DOCUMENTS)
    assert ours["documents"] == real["documents"]
    assert ours["documents"][0] == DOCUMENTS[BEST]
    assert_allclose(ours["distances"], real["distances"], rtol=0, atol=1e-5)
    assert runs == {"cpu": 2}


def test_sentence_transformers(tmp_path, minilm, without_the_real_package):
    command = tmp_path, "sentence_transformers_search.py", minilm, QUERY, *DOCUMENTS
    real = on_real(*command, python=WITH_OPTIMUM)
    for python in (WITH_OPTIMUM, without_the_real_package):
        ours, runs = on_ferrule(*command, python=python)
        assert_same_embeddings(ours, real)
        assert runs == {"cpu": 2}


def export_t5(folder, *python):
    source = from_hub("google-t5/t5-small", "*.json", "model.safetensors", "spiece.model")
    export = WITH_OPTIMUM.with_name("optimum-cli"), "export", "onnx"
    output_of(*python, *export, "--task=text2text-generation-with-past", "-m", source, folder)
    return folder


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return export_t5(tmp_path_factory.mktemp("t5"), WITH_OPTIMUM)


def test_optimum_exports(tmp_path, t5, without_the_real_package):
    """It runs each model that it writes, to correct the outputs' shapes and to check the values."""

    def declared(folder):
        return {file.name: list(onnx.load(file).graph.output) for file in folder.glob("*.onnx")}

    ours = declared(export_t5(tmp_path, FERRULE, "exec", "--", without_the_real_package))
    assert ours == declared(t5) and "decoder_model_merged.onnx" in ours


def test_optimum_translates(tmp_path, t5, without_the_real_package):
    command = tmp_path, "optimum_translate.py", t5, "The house is small.", "Thank you."
    real = on_real(*command, python=WITH_OPTIMUM)
    assert real == [["Das Haus ist klein.", "Vielen Dank."]] * 2
    for python in (WITH_OPTIMUM, without_the_real_package):
        ours, runs = on_ferrule(*command, python=python)
        assert ours == real
        assert runs["cpu"] >= 12


def test_optimum_fuses_and_quantizes_with_the_real_packages_tools(tmp_path, minilm):
    command = tmp_path, "optimum_quantize.py", minilm, *DOCUMENTS
    real, ours, runs = on_both(*command, python=WITH_OPTIMUM)
    assert_allclose(ours["fused"], real["fused"], rtol=0, atol=1e-4)
    # A rounding error can move an activation to the next of its 256 levels.
    exact = np.array(real["fused"])
    errors = [np.linalg.norm(each["quantized"] - exact) for each in (ours, real)]
    assert errors[0] < 1.2 * errors[1] < 0.2 * np.linalg.norm(exact)
    assert runs == {"cpu": 2}


def test_our_type_helper_answers_as_the_real_one(tmp_path, minilm, without_the_real_package):
    command = tmp_path, "convert_types.py", minilm / "model.onnx"
    ours, _ = on_ferrule(*command, python=without_the_real_package)
    assert ours == on_real(*command, python=WITH_OPTIMUM)
    assert ours["input"] == ["tensor(int64)", "ValueError"]
