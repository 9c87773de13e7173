"""Loading a model, its description, options, devices and errors."""

import dataclasses
import pickle
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
from small_models import convolution, matrices, one_node, products, sum_and_difference

A = np.arange(6, dtype=np.float32).reshape(2, 3)
FEEDS = {"a": A, "b": np.ones_like(A)}


@pytest.fixture
def session():
    return ferrule.InferenceSession(sum_and_difference())


@pytest.mark.parametrize("form", [str, Path, bytes, bytearray, memoryview])
def test_loads_from(form, tmp_path):
    file = tmp_path / "modèle 模型.onnx"
    file.write_bytes(sum_and_difference())
    session = ferrule.InferenceSession(form(file if form in (str, Path) else file.read_bytes()))
    file.unlink()
    assert_array_equal(session.run(None, FEEDS), [A + 1, A - 1])


def test_returns_the_outputs_asked_for(session):
    assert_array_equal(session.run([], FEEDS), [A + 1, A - 1])
    assert_array_equal(session.run(("difference", "sum"), FEEDS), [A - 1, A + 1])
    assert_array_equal(session.run(output_names=["difference"], input_feed=FEEDS), [A - 1])


def test_describes_a_model_as_onnx_runtime_does():
    model = sum_and_difference(
        ("batch", None, 3),
        metadata={"names": "{0: 'étoile'}"},
        producer_name="maker",
        domain="example",
        doc_string="About the model",
        model_version=7,
    )
    ours, theirs = ferrule.InferenceSession(model), onnxruntime.InferenceSession(model)
    for getter in ("get_inputs", "get_outputs"):
        expected = [(each.name, each.type, each.shape) for each in getattr(theirs, getter)()]
        assert [dataclasses.astuple(each) for each in getattr(ours, getter)()] == expected
    for field in dir(theirs.get_modelmeta()):
        if not field.startswith("_"):
            assert getattr(ours.get_modelmeta(), field) == getattr(theirs.get_modelmeta(), field)


def test_a_description_is_the_callers_own(session):
    session.get_inputs()[0].shape[0] = 5
    assert session.get_inputs()[0].shape == ["n", 3]


def test_reads_the_description_of_a_model_that_cannot_run():
    model = one_node("NoSuchOperator", [2], np.float64)
    with pytest.raises(ferrule.Unsupported, match="NoSuchOperator"):
        ferrule.InferenceSession(model)
    info = ferrule.ModelInfo.read(model)
    assert info.inputs == [ferrule.NodeArg("x", "tensor(double)", [2])]
    assert (info.operators, info.opsets) == ({"NoSuchOperator": 1}, {"": 17})


def test_text_that_is_not_utf8_is_escaped():
    model = one_node("Relu", producer_name="????").replace(b"????", b"a\xff\xfeb")
    assert ferrule.ModelInfo.read(model).producer_name == r"a\xff\xfeb"


def test_lists_operators():
    operators = ferrule.supported_operators()
    assert operators == sorted(set(operators))
    assert {"Conv", "MatMul"} < set(operators)


def test_the_package_and_the_library_have_one_version():
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    assert f'\nversion = "{ferrule.__version__}"\n' in project


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_onnx_runtimes_fields_and_defaults(kind):
    ours, theirs = getattr(ferrule, kind)(), getattr(onnxruntime, kind)()
    for name in dir(theirs):
        value = getattr(theirs, name)
        if not name.startswith("_") and not callable(value):
            assert getattr(ours, name) == getattr(value, "value", value), name
    with pytest.raises(AttributeError):
        ours.misspelt = 1


def test_config_entries_read_back():
    options = ferrule.SessionOptions()
    options.add_session_config_entry("key", "1")
    assert options.get_session_config_entry("key") == "1"
    with pytest.raises(ferrule.InvalidArgument, match="other"):
        options.get_session_config_entry("other")


@pytest.mark.parametrize(
    "fields",
    [
        {"intra_op_num_threads": 1},
        {"winograd": False},
        {"graph_optimization_level": ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL},
    ],
)
def test_options_keep_the_result(fields):
    model, feeds = convolution()
    actual = ferrule.InferenceSession(model, ferrule.SessionOptions(**fields)).run(None, feeds)
    assert_allclose(actual, onnxruntime.InferenceSession(model).run(None, feeds), atol=1e-3)


def test_the_librarys_warnings_point_at_the_caller():
    with pytest.warns(UserWarning, match="opset") as caught:
        ferrule.InferenceSession(one_node("Relu", opset=99))
    assert [warning.filename for warning in caught] == [__file__]


def test_memory_limit():
    session = ferrule.InferenceSession(products(4), ferrule.SessionOptions(memory_limit=1 << 21))
    with pytest.raises(ferrule.OutOfMemory):
        session.run(None, matrices(1024))
    assert_array_equal(session.run(None, matrices(4))[0], matrices(4)["x"])


def test_bytes_take_their_weights_from_data_folder(tmp_path):
    model, feeds = convolution()
    file = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(model), file, save_as_external_data=True, location="weights")
    with pytest.raises(ferrule.Error, match="weights"):
        ferrule.InferenceSession(file.read_bytes())
    options = ferrule.SessionOptions(data_folder=tmp_path)
    actual = ferrule.InferenceSession(file.read_bytes(), options).run(None, feeds)
    assert_array_equal(actual, ferrule.InferenceSession(model).run(None, feeds))


def test_a_device_is_a_demand():
    assert ferrule.InferenceSession(one_node("Relu"), device="reference").device.name == "reference"
    with pytest.raises(ferrule.DeviceUnavailable, match="abacus"):
        ferrule.InferenceSession(one_node("Relu"), device="abacus")


def test_a_device_with_its_own_threads_gives_the_same_bits():
    model, feeds = convolution()
    session = ferrule.InferenceSession(model, device=ferrule.Device.cpu(3))
    assert "3 threads" in session.device.description
    assert_array_equal(session.run(None, feeds), ferrule.InferenceSession(model).run(None, feeds))


@pytest.mark.filterwarnings("error")
def test_providers_are_a_preference():
    cpu = "CPUExecutionProvider"
    assert ferrule.get_available_providers()[-1] == cpu
    assert ferrule.InferenceSession(one_node("Relu"), None, [cpu], [{}]).get_providers() == [cpu]
    with pytest.warns(UserWarning, match=f"AbacusProvider is not available: ferrule has .*{cpu}"):
        session = ferrule.InferenceSession(one_node("Relu"), providers=[("AbacusProvider", {})])
    assert session.get_providers() == [cpu]


@pytest.mark.skipif(
    "CUDAExecutionProvider" in ferrule.get_available_providers(),
    reason="needs a machine without CUDA",
)
def test_a_missing_providers_warning_has_the_cause():
    with pytest.raises(ferrule.DeviceUnavailable) as cause:
        ferrule.Device("cuda")
    with pytest.warns(UserWarning, match=re.escape(str(cause.value))):
        ferrule.InferenceSession(one_node("Relu"), providers=["CUDAExecutionProvider"])


def test_bad_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.onnx"):
        ferrule.InferenceSession(tmp_path / "missing.onnx")
    for load in (ferrule.InferenceSession, ferrule.ModelInfo.read):
        with pytest.raises(ferrule.InvalidModel, match="HTML"):
            load(b"<!DOCTYPE html><html></html>")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path_or_bytes": None}, "a path or bytes, got NoneType"),
        ({"path_or_bytes": "a\0b"}, "null character"),
        ({"sess_options": ["CPUExecutionProvider"]}, "sess_options"),
        (
            {"sess_options": ferrule.SessionOptions(intra_op_num_threads=0.5)},
            "intra_op_num_threads",
        ),
        ({"sess_options": ferrule.SessionOptions(memory_limit="1 GB")}, "memory_limit"),
        ({"sess_options": ferrule.SessionOptions(data_folder=3)}, "data_folder"),
        ({"sess_options": ferrule.SessionOptions(precision="half")}, "precision.*tf32"),
        ({"providers": ["CPUExecutionProvider"], "provider_options": [{}, {}]}, "provider_options"),
        ({"providers": "CPUExecutionProvider"}, "providers"),
        ({"providers": [3]}, "providers"),
        ({"device": 0}, "device"),
        ({"device": "cpu", "providers": ["CPUExecutionProvider"]}, "both"),
    ],
)
def test_bad_arguments_to_load(arguments, message):
    with pytest.raises(ferrule.InvalidArgument, match=message):
        ferrule.InferenceSession(**{"path_or_bytes": one_node("Relu"), **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_feed": {"a": A}}, '"b"'),
        ({"input_feed": FEEDS | {"c": A}}, '"c"'),
        ({"input_feed": FEEDS | {"b": A.astype(np.float64)}}, '"b".*float32.*float64'),
        ({"input_feed": FEEDS | {"b": A[:, :2]}}, r'"b".*\[n, 3\].*\[2, 2\]'),
        ({"input_feed": FEEDS | {"b": A.astype(np.complex64)}}, '"b".*float32.*complex64'),
        ({"input_feed": FEEDS | {"b": None}}, '"b".*float32.*NoneType'),
        ({"input_feed": FEEDS | {"b": [[1], [2, 3]]}}, '"b"'),
        ({"input_feed": {0: A}}, "names as keys"),
        ({"input_feed": {"\udc80": A}}, "UTF-8"),
        ({"input_feed": [A, A]}, "input_feed"),
        ({"output_names": ["product"]}, "product"),
        ({"output_names": "sum"}, "output_names"),
        ({"output_names": FEEDS}, "output_names"),
        ({"run_options": {}}, "run_options"),
        ({"timeout": -1}, "timeout"),
        ({"timeout": float("nan")}, "timeout"),
    ],
)
def test_bad_arguments_to_run(session, arguments, message):
    with pytest.raises(ferrule.InvalidArgument, match=message) as caught:
        session.run(**{"output_names": None, "input_feed": FEEDS, **arguments})
    assert isinstance(caught.value, ValueError)
    assert_array_equal(session.run(None, FEEDS)[0], A + 1)


def test_options_that_release_0_1_pickled_get_the_newer_fields():
    options = ferrule.SessionOptions(memory_limit=5)
    del options.extra_outputs, options.precision
    restored = pickle.loads(pickle.dumps(options))
    assert restored == ferrule.SessionOptions(memory_limit=5)
