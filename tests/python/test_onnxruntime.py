"""ferrule's `onnxruntime` package: beside the real one, and where it differs on purpose."""

import importlib.metadata
import json
import re
from datetime import datetime

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
from ferrule import _providers
from ferrule._drop_in import onnxruntime as ort
from onnxruntime_cases import CASES, CPU, FEEDS, MODEL, A
from small_models import build, finish, one_node, start_script, tensor

state = ort.capi.onnxruntime_pybind11_state
CUDA, TENSORRT = _providers.CUDA, _providers.TENSORRT
ADD_WEIGHT = helper.make_node("Add", ["x", "w"], ["y"])


def output_of(process):
    status, output, errors = finish(process)
    assert status == 0, errors
    return output


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """From the real package, and from ours."""
    script = "{}\nos.chdir({!r})\nimport onnxruntime_cases\nonnxruntime_cases.main()"
    processes = [
        start_script(script.format(first, str(tmp_path_factory.mktemp("cases"))))
        for first in ("", "ferrule.install_as_onnxruntime()")
    ]
    real, ours = (json.loads(output_of(process)) for process in processes)
    assert (real["is_ferrule"], ours["is_ferrule"]) == (False, True)
    return real, ours


@pytest.mark.parametrize("name", CASES)
def test_does_as_the_real_package(reports, name):
    real, ours = reports
    assert real[name]
    assert ours[name] == real[name]


def test_installing_reaches_metadata_and_spawned_children_and_loads_none_of_the_real_engine():
    script = """
        import importlib.metadata, multiprocessing
        first = sys.path[0]
        ferrule.install_as_onnxruntime()
        ferrule.install_as_onnxruntime()
        import onnxruntime, onnxruntime.quantization
        assert sys.path[0] == first
        for name in ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml"):
            found = importlib.metadata.metadata(name)
            assert "ferrule" in found["Summary"] and found["Version"] == onnxruntime.__version__
        files = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
        assert all(file.endswith(".py") for file in files if "pybind11_state" in file)
        if sys.platform == "linux":
            assert "pybind11_state" not in Path("/proc/self/maps").read_text()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(onnxruntime.get_build_info))
    """
    assert output_of(start_script(script)).startswith(f"ferrule {ferrule.__version__}")


def test_installing_too_late_is_refused():
    import onnxruntime

    with pytest.raises(ferrule.Error, match="imported already"):
        ferrule.install_as_onnxruntime()
    assert not hasattr(onnxruntime, "ferrule_version")
    assert "ferrule" not in importlib.metadata.metadata("onnxruntime")["Summary"]


def test_what_ferrule_lacks_is_refused():
    options = ort.SessionOptions()
    for call in (
        lambda: ort.RunOptions().add_active_adapter(None),
        lambda: ort.ModelCompiler(options, MODEL),
        lambda: ort.SparseTensor.sparse_coo_from_numpy,
        lambda: ort.OrtValue.ortvalue_from_shape_and_type([2], onnx.TensorProto.INT4),
    ):
        with pytest.raises(state.NotImplemented, match="ferrule stands in"):
            call()


def test_mistakes_that_would_corrupt_memory_are_refused():
    binding = ort.InferenceSession(MODEL).io_binding()
    with pytest.raises(RuntimeError, match="expected the address of 24 bytes"):
        binding.bind_input("a", "cpu", 0, np.float32, [2, 3], 0)
    binding.bind_output("sum")
    with pytest.raises(RuntimeError, match="no outputs before"):
        binding.copy_outputs_to_cpu()
    with pytest.raises(RuntimeError, match=re.escape("expected float32 [2, 3], got int32 [2, 3]")):
        ort.OrtValue.ortvalue_from_numpy(A.copy()).update_inplace(A.astype(np.int32))


def test_an_optimised_file_that_could_not_be_loaded_is_not_written(tmp_path, capsys):
    model = build([ADD_WEIGHT], [tensor("x", [2, 3])], [tensor("y", [2, 3])], {"w": A})
    (tmp_path / "first").mkdir()
    path = tmp_path / "first" / "model.onnx"
    onnx.save(onnx.load_from_string(model), path, save_as_external_data=True, size_threshold=0)

    def save(source, target):
        ort.InferenceSession(source, ort.SessionOptions(optimized_model_filepath=str(target)))

    for source, name, why in ((path, "a.onnx", "external weights"), (model, "a.ort", "ort format")):
        save(source, tmp_path / name)
        assert why in capsys.readouterr().err
    with pytest.raises(state.Fail, match="cannot write"):
        save(model, tmp_path / "first")
    assert [each.name for each in tmp_path.iterdir()] == ["first"]
    save(path, path.with_name("copy.onnx"))
    session = ort.InferenceSession(path.with_name("copy.onnx"))
    assert_array_equal(session.run(None, {"x": A}), [2 * A])


def test_an_optimised_file_loses_and_shows_nothing(tmp_path):
    model = build([ADD_WEIGHT], [tensor("x", [2, 3])], [tensor("y", [2, 3])], {"w": A})
    external = {"save_as_external_data": True, "location": "w", "size_threshold": 0}
    onnx.save(onnx.load_from_string(model), path := tmp_path / "model.onnx", **external)
    path.chmod(0o600)

    def save(name):
        options = ort.SessionOptions(optimized_model_filepath=str(tmp_path / name))
        ort.InferenceSession(path, options)

    with pytest.raises(state.Fail, match="which it is made from"):
        save("w")
    save("model.onnx")
    save("copy.onnx")
    assert (tmp_path / "copy.onnx").stat().st_mode == path.stat().st_mode
    assert_array_equal(ort.InferenceSession(path).run(None, {"x": A}), [2 * A])


def test_profiles_of_one_moment_get_a_file_each(tmp_path):
    model = build([ADD_WEIGHT], [tensor("x", [2, 3])], [tensor("y", [2, 3])], {"w": A})
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = ort.InferenceSession(model, options)
    start = datetime.fromtimestamp(session.get_profiling_start_time_ns() // 10**9)
    millisecond = session.get_profiling_start_time_ns() // 10**6 % 1000
    stem = f"p_{start:%Y-%m-%d_%H-%M-%S}_{millisecond:03}"
    (tmp_path / f"{stem}.json").write_text("another's")
    assert session.end_profiling() == str(tmp_path / f"{stem}_2.json")
    assert (tmp_path / f"{stem}.json").read_text() == "another's"


def test_the_log_says_what_runs(capsys):
    ort.InferenceSession(MODEL)
    assert capsys.readouterr().err == ""
    options = ort.SessionOptions(log_severity_level=1, logid="mine")
    ort.InferenceSession(newer := one_node("Relu", opset=99), options)
    runs, doubt = capsys.readouterr().err.splitlines()
    assert runs.startswith("[I:onnxruntime:mine, ferrule] ferrule ")
    assert runs.endswith(f"on {ferrule.Device.cpu().description}, as {CPU}")
    assert "opset" in doubt

    messages = []
    ort.set_default_logger_callback(lambda *fields: messages.append(fields))
    ort.InferenceSession(newer, options)
    ort.set_default_logger_callback(None)
    assert [(severity, logid) for severity, _, logid, *_ in messages] == [(1, "mine"), (2, "mine")]


def test_the_log_says_why_a_provider_is_skipped(capsys):
    with pytest.warns(UserWarning, match="Abacus"):
        ort.InferenceSession(MODEL, ort.SessionOptions(log_severity_level=1), ["Abacus", CPU, CUDA])
    _, missing, passed = capsys.readouterr().err.splitlines()
    assert 'Abacus is skipped: ferrule has no provider "Abacus"' in missing
    assert f"{CUDA} is skipped: {CPU} comes before it" in passed


def test_an_unknown_precision_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("FERRULE_PRECISION", "half")
    with pytest.raises(state.InvalidArgument, match=r'FERRULE_PRECISION: .* fast, got "half"'):
        ort.InferenceSession(MODEL)


@pytest.mark.parametrize(
    "settings", [{"device_id": -1}, {"trt_fp16_enable": "yes"}, {"user_compute_stream": "mine"}]
)
def test_a_providers_bad_option_is_named(settings):
    (key,) = settings
    with pytest.raises(ferrule.InvalidArgument, match=key):
        ferrule.InferenceSession(MODEL, providers=[(TENSORRT, settings)])
    with pytest.warns(UserWarning, match=f"{key}.*falling back"):
        assert ort.InferenceSession(MODEL, None, [TENSORRT], [settings]).get_providers() == [CPU]


def test_a_subclass_may_use_the_names_of_ferrules_own_members():
    session = ort.InferenceSession(MODEL)
    session.device = session.close = session._session = session._options = None
    assert_array_equal(session.run(["sum"], FEEDS), [A + A * A])
