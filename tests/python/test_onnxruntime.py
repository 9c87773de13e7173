"""ferrule's `onnxruntime` package: beside the real one, and where it differs on purpose."""

import importlib.metadata
import json
import re
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
from ferrule import _providers
from ferrule._drop_in import onnxruntime as ort
from ferrule._drop_in.onnxruntime import _profile
from onnxruntime_cases import CASES, CPU, FEEDS, MODEL, A
from small_models import build, finish, start_script, tensor

state = ort.capi.onnxruntime_pybind11_state
CUDA, DIRECTML, TENSORRT = _providers.CUDA, _providers.DIRECTML, _providers.TENSORRT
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
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(A)
    for call in (
        lambda: options.add_initializer("w", value),
        lambda: options.add_external_initializers(["w"], [value]),
        lambda: options.register_custom_ops_library("libcustom.so"),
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


def test_an_optimised_file_that_could_not_be_loaded_is_not_written(tmp_path):
    model = build([ADD_WEIGHT], [tensor("x", [2, 3])], [tensor("y", [2, 3])], {"w": A})
    (tmp_path / "first").mkdir()
    path = tmp_path / "first" / "model.onnx"
    onnx.save(onnx.load_from_string(model), path, save_as_external_data=True, size_threshold=0)

    def save(source, target):
        ort.InferenceSession(source, ort.SessionOptions(optimized_model_filepath=str(target)))

    for source, name, why in ((path, "a.onnx", "external weights"), (model, "a.ort", "ort format")):
        with pytest.warns(UserWarning, match=why):
            save(source, tmp_path / name)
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


def test_profiles_of_one_moment_get_a_file_each(tmp_path, monkeypatch):
    monkeypatch.setattr(_profile, "datetime", SimpleNamespace(now=lambda: datetime(2000, 1, 1)))
    model = build([ADD_WEIGHT], [tensor("x", [2, 3])], [tensor("y", [2, 3])], {"w": A})
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    names = [ort.InferenceSession(model, options).end_profiling() for _ in range(3)]
    assert sorted(names) == sorted(map(str, tmp_path.iterdir()))


def test_the_log_says_what_runs(capsys):
    ort.InferenceSession(MODEL)
    assert capsys.readouterr().err == ""
    options = ort.SessionOptions(log_severity_level=1, logid="mine")
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
    ort.InferenceSession(MODEL, options)
    runs, stays = capsys.readouterr().err.splitlines()
    assert runs.startswith("[I:onnxruntime:mine, ferrule] ferrule ")
    assert runs.endswith(f"on {ferrule.Device.cpu().description}")
    assert "DATA_BATCH stay dynamic" in stays

    messages = []
    ort.set_default_logger_callback(lambda *fields: messages.append(fields))
    ort.InferenceSession(MODEL, options)
    ort.set_default_logger_callback(None)
    assert [(severity, logid) for severity, _, logid, *_ in messages] == [(1, "mine"), (2, "mine")]


@pytest.fixture
def machine(monkeypatch):
    """One with two CUDA cards and no Vulkan. The CPU plays the cards."""
    machine = SimpleNamespace(opened=[], listed=0)

    class Card(ferrule.Device):
        name = "cuda:0"

        def __init__(self, name, isolate):
            super().__init__("cpu", isolate)
            machine.opened.append(name)
            if name not in ("cuda", "cuda:0", "cuda:1"):
                raise ferrule.DeviceUnavailable(f"no {name} here")

    def available():
        machine.listed += 1
        return ["cpu", "cuda:0", "cuda:1", "reference"]

    Card.cpu = ferrule.Device.cpu
    monkeypatch.setattr(ferrule.Device, "available", available)
    monkeypatch.setattr(_providers, "Device", Card)
    return machine


@pytest.mark.parametrize(
    ("providers", "opened", "precision", "running"),
    [
        (None, [], "float32", [CPU]),
        ([CPU, CUDA], [], "float32", [CPU]),
        ([CUDA, DIRECTML], ["cuda"], "tf32", [CUDA, CPU]),
        ([(CUDA, {"device_id": None, "gpu_mem_limit": 5})], ["cuda"], "tf32", [CUDA, CPU]),
        ([(CUDA, {"device_id": 1, "use_tf32": 0})], ["cuda:1"], "float32", [CUDA, CPU]),
        ([(TENSORRT, {"trt_fp16_enable": True}), CUDA], ["cuda"], "float16", [TENSORRT, CUDA, CPU]),
        ([(TENSORRT, {"trt_fp16_enable": "False"})], ["cuda"], "tf32", [TENSORRT, CPU]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_providers_choose_a_device_and_a_precision(machine, providers, opened, precision, running):
    session = ort.InferenceSession(MODEL, providers=providers)
    assert (machine.opened, machine.listed) == (opened, 0)
    assert (session._sess._options.precision, session.get_providers()) == (precision, running)


@pytest.mark.parametrize(
    ("variable", "provider", "asked", "precision"),
    [
        ("fast", CPU, None, "fast"),
        ("fast", CUDA, None, "fast"),
        ("float32", CUDA, None, "float32"),
        ("", CUDA, None, "tf32"),
        ("fast", CPU, "float32", "float32"),
        ("fast", (CUDA, {"use_tf32": 0}), None, "float32"),
        ("fast", (TENSORRT, {"trt_fp16_enable": 1}), None, "float16"),
    ],
)
def test_the_environment_replaces_only_the_default_precision(
    machine, monkeypatch, variable, provider, asked, precision
):
    monkeypatch.setenv("FERRULE_PRECISION", variable)
    session = ort.InferenceSession(MODEL, ort.SessionOptions(precision=asked), [provider])
    assert session._sess._options.precision == precision


def test_an_unknown_precision_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("FERRULE_PRECISION", "half")
    with pytest.raises(state.InvalidArgument, match=r"FERRULE_PRECISION: .*'fast'.*got 'half'"):
        ort.InferenceSession(MODEL)


def test_ferrules_own_session_rounds_only_when_asked(machine):
    for settings, precision in (({}, "float32"), ({"use_tf32": True}, "tf32")):
        session = ferrule.InferenceSession(MODEL, None, [CUDA], [settings])
        assert (session.get_providers(), session._options.precision) == ([CUDA, CPU], precision)


def test_a_missing_device_is_passed_over_with_its_options(machine):
    providers = [DIRECTML, TENSORRT, CUDA]
    settings = [{"device_id": 0}, {"device_id": 7, "trt_fp16_enable": 1}, {}]
    with pytest.warns(UserWarning) as caught:
        session = ort.InferenceSession(MODEL, None, providers, settings)
    assert [str(each.message).split(": ")[1] for each in caught] == [
        "no vulkan:0 here",
        "no cuda:7 here",
    ]
    assert {Path(each.filename) for each in caught} == {Path(__file__)}
    assert (session.get_providers(), session._sess._options.precision) == ([CUDA, CPU], "tf32")
    session.set_providers([CPU])
    assert session.get_providers() == [CPU]
    assert_array_equal(session.run(["sum"], FEEDS), [A + A * A])


def test_only_providers_that_can_run_are_listed(machine):
    assert ort.get_available_providers() == [TENSORRT, CUDA, CPU]
    assert ort.get_device() == "GPU"
    assert [each.ep_name for each in ort.get_ep_devices()] == [CPU, CUDA, CUDA]
    options = ort.SessionOptions()
    options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU)
    ort.InferenceSession(MODEL, options)
    options.set_provider_selection_policy_delegate(lambda devices, *_: devices[-1:])
    ort.InferenceSession(MODEL, options)
    assert machine.opened == ["cuda:0", "cuda:1"]


@pytest.mark.parametrize("settings", [{"device_id": -1}, {"trt_fp16_enable": "yes"}])
def test_a_providers_bad_option_is_named(machine, settings):
    (key,) = settings
    with pytest.raises(ferrule.InvalidArgument, match=key):
        ferrule.InferenceSession(MODEL, providers=[(TENSORRT, settings)])
    with pytest.warns(UserWarning, match=f"{key}.*falling back"):
        assert ort.InferenceSession(MODEL, None, [TENSORRT], [settings]).get_providers() == [CPU]
