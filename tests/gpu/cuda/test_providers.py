"""Providers on the double's two cards, from Python. tests/python/test_cuda.py runs these."""

import numpy as np
import pytest
from test_device_tensors import X, model

import ferrule
from ferrule._drop_in import onnxruntime as ort
from ferrule._providers import CPU, CUDA, DIRECTML, TENSORRT


def choice_of(session):
    return session._sess.device.name, session._sess.options.precision, session.get_providers()


@pytest.mark.parametrize(
    ("providers", "device", "precision", "running"),
    [
        (None, "cpu", "float32", [CPU]),
        ([CPU, CUDA], "cpu", "float32", [CPU]),
        ([CUDA, DIRECTML], "cuda:0", "tf32", [CUDA, CPU]),
        ([(CUDA, {"device_id": None, "gpu_mem_limit": 5})], "cuda:0", "tf32", [CUDA, CPU]),
        ([(CUDA, {"device_id": 1, "use_tf32": 0})], "cuda:1", "float32", [CUDA, CPU]),
        ([(TENSORRT, {"trt_fp16_enable": True}), CUDA], "cuda:0", "float16", [TENSORRT, CUDA, CPU]),
        ([(TENSORRT, {"trt_fp16_enable": "False"})], "cuda:0", "tf32", [TENSORRT, CPU]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_providers_choose_a_device_and_a_precision(providers, device, precision, running):
    assert choice_of(ort.InferenceSession(model(), None, providers)) == (device, precision, running)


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
    monkeypatch, variable, provider, asked, precision
):
    monkeypatch.setenv("FERRULE_PRECISION", variable)
    session = ort.InferenceSession(model(), ort.SessionOptions(precision=asked), [provider])
    assert session._sess.options.precision == precision


def test_ferrules_own_session_rounds_only_when_asked():
    for settings, precision in (({}, "float32"), ({"use_tf32": True}, "tf32")):
        session = ferrule.InferenceSession(model(), None, [CUDA], [settings])
        assert choice_of(session) == ("cuda:0", precision, [CUDA, CPU])
    session.set_providers([(CUDA, {"device_id": 1})])
    assert choice_of(session) == ("cuda:1", "float32", [CUDA, CPU])
    assert session.get_provider_options() == {CUDA: {"device_id": "1"}, CPU: {}}


def test_a_missing_device_is_passed_over_with_its_options():
    settings = [{"device_id": 7, "trt_fp16_enable": 1}, {}]
    with pytest.warns(UserWarning, match=f"{TENSORRT}.*cuda:7") as caught:
        session = ort.InferenceSession(model(), None, [TENSORRT, CUDA], settings)
    assert [each.filename for each in caught] == [__file__]
    assert choice_of(session) == ("cuda:0", "tf32", [CUDA, CPU])
    session.set_providers([CPU])
    assert choice_of(session) == ("cpu", "float32", [CPU])
    np.testing.assert_array_equal(session.run(["sum"], {"a": X, "b": X}), [2 * X])


def test_cards_are_listed_and_selected():
    assert ort.get_available_providers()[:2] == [TENSORRT, CUDA]
    assert ort.get_device() == "GPU"
    assert [each.ep_name for each in ort.get_ep_devices()[:3]] == [CPU, CUDA, CUDA]
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU)
    assert choice_of(ort.InferenceSession(model(), options)) == ("cuda:0", "tf32", [CUDA, CPU])
    options.set_provider_selection_policy_delegate(lambda devices, *_: devices[2:3])
    assert choice_of(ort.InferenceSession(model(), options)) == ("cuda:1", "tf32", [CUDA, CPU])
