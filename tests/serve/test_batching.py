"""A request's answer is its own, whatever shares its batch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from clients import WAYS, Refused, ask, infer, metric
from served_models import LOOKUP, affine, identity, parsed, save
from servers import PATIENCE, Server, eventually

ROWS = 4


def on_rows(nodes, constants=""):
    return f"g (float[n, 3] x) => (float[n, 3] y) <{constants}> {{ {nodes} }}"


# Each claims a batch axis, and would give wrong answers in a batch.
LIARS = {
    "softmax": on_rows("y = Softmax<axis = 0>(x)"),
    "running-sum": on_rows("y = CumSum(x, axis)", "int64 axis = {0}"),
    "greatest": on_rows("most = ReduceMax(x) y = Div(x, most)"),
    "reversed": on_rows(
        "y = Slice(x, last, end, axis, last)",
        "int64[1] last = {-1}, int64[1] end = {-99}, int64[1] axis = {0}",
    ),
    "one-row": on_rows(
        "row = Reshape(x, one) shape = Shape(x) y = Expand(row, shape)", "int64[2] one = {1, 3}"
    ),
    "flattened": "g (float[n, 3] x) => (float[k] y) <int64[1] all = {-1}> { y = Reshape(x, all) }",
    "masked": on_rows(
        "mean = ReduceMean(x, axis) centred = Sub(x, mean) y = Add(centred, mask)",
        "int64[1] axis = {0}, float[3] mask = {0, 0, -1e9}",
    ),
    "by-count": on_rows("count = Size(x) n = Cast<to = 1>(count) y = Div(x, n)"),
    "bytes": "g (uint8[n, 3] x) => (uint8[n, 3] y) { most = ReduceMax(x) y = Sub(most, x) }",
    "integers": "g (int64[n, 3] x) => (int64[n, 3] y) { most = ReduceMax(x) y = Add(x, most) }",
}
REFUSED_AT_ONCE = {
    "fixed": (identity("float", "[1, 3]"), '"x" has no dynamic first axis'),
    "selecting": (
        "g (float[n, 3] x) => (int64[k, 2] y) { at = NonZero(x) y = Transpose(at) }",
        "it has NonZero",
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A batch waits until it is full, so the tests know who shares one."""
    folder = tmp_path_factory.mktemp("models")
    graphs = {"affine": affine(), "lookup": LOOKUP, "words": identity("string"), **LIARS}
    graphs |= {f"{name}-of-equals": graph for name, graph in LIARS.items()}
    for name, graph in (graphs | {name: g for name, (g, _) in REFUSED_AT_ONCE.items()}).items():
        save(folder / f"{name}.onnx", graph)
    delay = ("--batch-delay", PATIENCE, "--timeout", 2 * PATIENCE)
    with Server(folder, "--max-batch", ROWS, *delay) as server:
        yield server


def at_once(server, model, inputs):
    def outcome(index):
        try:
            return infer(server, model, inputs[index], WAYS[index % len(WAYS)])
        except Refused as refusal:
            return refusal

    with ThreadPoolExecutor(len(inputs)) as threads:
        return list(threads.map(outcome, range(len(inputs))))


def runs(server, model):
    return metric(server, "batch_requests_count", model=model)


def test_requests_share_runs_and_keep_their_rows(server):
    random, total = np.random.default_rng(0), 0
    batches = [(1, 1, 1, 1), (1, 3), (2, 1, 1), (1, 1, 1, 1), (2, 2), (3, 1), (1, 2, 1)]
    for number, rows in enumerate(batches, 1):
        inputs = [random.random((count, 3), np.float32) for count in rows]
        for x, y in zip(inputs, at_once(server, "affine", inputs), strict=True):
            np.testing.assert_array_equal(y, 2 * x + 1, strict=True)
        # A trial runs each request, their batch and four pairs.
        total += len(rows) + 1 + 4 if number in (1, 2, 4) else 1
        eventually(lambda total=total: runs(server, "affine") >= total)
        assert runs(server, "affine") == total


def test_a_request_larger_than_a_batch_runs_alone(server):
    x = np.ones((3 * ROWS, 3), np.float32)
    np.testing.assert_array_equal(infer(server, "affine", x), 2 * x + 1)


def test_other_shapes_go_in_other_batches(server):
    inputs = [np.full((1, 1 + index % 2), index) for index in range(2 * ROWS)]
    for _ in range(3):
        for x, y in zip(inputs, at_once(server, "lookup", inputs), strict=True):
            assert y.tolist() == (10 * x).tolist()


def test_a_request_that_fails_in_the_run_fails_no_other(server):
    for _ in range(5):
        *good, bad = at_once(server, "lookup", [[[1]], [[2]], [[3]], [[99]]])
        assert [y.tolist() for y in good] == [[[10]], [[20]], [[30]]]
        assert str(bad).startswith("400 ") and "99" in str(bad)
    assert '"lookup" now runs' not in server.log()


def test_strings_join_too(server):
    inputs = [np.array([[text]], object) for text in "abcd"]
    for _ in range(3):
        assert [y.astype("U").item() for y in at_once(server, "words", inputs)] == list("abcd")
    assert '"words" now runs' not in server.log()


@pytest.mark.parametrize("are_equal", [False, True])
@pytest.mark.parametrize("name", LIARS)
def test_a_model_that_mixes_rows_is_found_out(server, name, are_equal):
    model = f"{name}-of-equals" if are_equal else name
    session = ferrule.InferenceSession(parsed(LIARS[name]).SerializeToString())
    rows = {"integers": np.int64([[0, 0, 0]]), "bytes": np.uint8([[1, 2, 255]])}
    inputs = [rows.get(name, np.float32([[1, 2, 3]])).copy() for _ in range(ROWS)]
    for index, x in enumerate(inputs):
        x[0, 0] += 0 if are_equal else index
    for x, y in zip(inputs, at_once(server, model, inputs), strict=True):
        np.testing.assert_array_equal(y, session.run(None, {"x": x})[0], strict=True)
    infer(server, model, inputs[0])  # It no longer waits for a batch.
    assert f'"{model}" now runs each request alone' in server.log()


@pytest.mark.parametrize("name", REFUSED_AT_ONCE)
def test_some_models_show_it_beforehand(server, name):
    assert f'"{name}" runs each request alone: {REFUSED_AT_ONCE[name][1]}' in server.log()
    assert ask(server, f"/v2/models/{name}/config")[1]["max_batch_size"] == 0
    assert infer(server, name, np.ones((1, 3), np.float32)).size


def test_the_configuration_leaves_out_the_batch_axis(server):
    _, config = ask(server, "/v2/models/affine/config")
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (ROWS, [3])


@pytest.mark.parametrize("flags", [[], ["--max-batch", 8, "--batch-delay", 0.02]])
def test_nothing_is_batched_unasked_and_no_batch_waits_for_ever(tmp_path, flags):
    with Server(save(tmp_path / "lookup.onnx", LOOKUP), *flags) as server:
        answers = at_once(server, "lookup", [[[index]] for index in range(7)])
        assert [y.item() for y in answers] == list(range(0, 70, 10))
        if not flags:
            assert metric(server, "batch_requests_sum") == runs(server, "lookup") == 7
