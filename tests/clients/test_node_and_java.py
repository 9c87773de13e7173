"""Programs for onnxruntime-node and for Microsoft's jar, unchanged under `ferrule exec`.

`make test-node-and-java` installs those.
"""

import re

import onnx
import pytest
from numpy.testing import assert_allclose
from test_native import BUILD, ROOT, STAND_INS, TOLERANCES, files, rows, start  # noqa: F401

PACKAGES = ROOT / ".cache/onnxruntime-node/node_modules"
JAR = ROOT / ".cache/onnxruntime-java/onnxruntime.jar"
NODE = ["env", f"NODE_PATH={PACKAGES}", "node"]
JAVA = ["java", "-Dfile.encoding=UTF-8", "-cp", f"{JAR}:{ROOT}/build/clients/java"]
CLIENTS = {"node": [*NODE, ROOT / "tests/clients/node/client.cjs"], "java": [*JAVA, "Client"]}
EXAMPLES = {
    "node": [*NODE, ROOT / "examples/node/run-model.cjs"],
    "java": [*JAVA, ROOT / "examples/java/RunModel.java"],
}


def on_real(*command):
    result = start(command)
    assert result.returncode == 0, result.stderr
    assert "[ferrule" not in result.stderr
    return result


def on_ferrule(*command, runs, device="cpu"):
    result = start([*STAND_INS[device], BUILD / "ferrule", "exec", "--", *command])
    assert result.returncode == 0, result.stderr
    devices = re.findall(r"^\[ferrule verbose.*\] ran on (\S+)", result.stderr, re.MULTILINE)
    assert devices == [device] * runs, result.stderr
    return result


def saved(folder, text):
    header = '<ir_version: 8, opset_import: ["": 20, "ai.onnx.ml": 3], model_version: 7, '
    model = onnx.parser.parse_model(f'{header} metadata_props: ["labels": "a, b"]> {text}')
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize(
    ("client", "mode"), [("node", "detect"), ("node", "in-worker"), ("java", "detect")]
)
def test_four_runs_at_once(files, client, mode):  # noqa: F811
    command = [*CLIENTS[client], mode, *files("shapes"), "cpu"]
    ours, real = on_ferrule(*command, runs=4), on_real(*command)
    assert_allclose(rows(ours), rows(real), rtol=1e-3, atol=1e-3)


def test_node_on_cuda(files):  # noqa: F811
    command = [*CLIENTS["node"], "detect", *files("yolo")]
    ours = on_ferrule(*command, "cuda", runs=4, device="cuda:0")
    assert_allclose(rows(ours), rows(on_real(*command, "cpu")), atol=TOLERANCES["cuda"])


@pytest.mark.parametrize("client", CLIENTS)
def test_types_metadata_and_an_error(tmp_path, client):
    model = saved(
        tmp_path,
        """
        types (string[n] words, int64[batch, 2] counts) => (string[n] twice,
                int64[batch, 2] doubled, bool[batch, 2] grew, double[batch, 2] reals) {
            twice = StringConcat(words, words)
            doubled = Add(counts, counts)
            grew = Greater(doubled, counts)
            reals = Cast<to = 11>(counts)
        }""",
    )
    command = [*CLIENTS[client], "types", model]
    printed = on_ferrule(*command, runs=2).stdout
    assert printed == on_real(*command).stdout
    assert all(part in printed for part in ("cafécafé", str(2**41), "batch", "refused"))


def test_java_reads_a_classifiers_maps(tmp_path):
    model = saved(
        tmp_path,
        """
        maps (float[n, 2] scores) => (seq(map(string, float[])) chances) {
            chances = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(scores)
        }""",
    )
    command = [*CLIENTS["java"], "classify", model]
    printed = on_ferrule(*command, runs=1).stdout
    assert printed == on_real(*command).stdout
    assert printed.endswith("{cat=0.25, dog=0.75}\n{cat=1.0, dog=0.0}\n")


@pytest.mark.parametrize("client", EXAMPLES)
def test_the_recipe(monkeypatch, client):
    monkeypatch.chdir(ROOT)
    command = EXAMPLES[client]
    assert command[-1].read_text() in (ROOT / "docs/migrating.md").read_text()
    ours, real = (
        float(re.fullmatch(r"8192 numbers, the first (\S+)\n", result.stdout)[1])
        for result in (on_ferrule(*command, runs=1), on_real(*command))
    )
    assert ours == pytest.approx(real, rel=1e-4)
