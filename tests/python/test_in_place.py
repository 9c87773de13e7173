"""`import ferrule` in place of `import onnxruntime`."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
from ferrule._drop_in import onnxruntime as stand_in
from small_models import build, one_node, tensor

CPU = "CPUExecutionProvider"
A = np.arange(6, dtype=np.float32).reshape(2, 3)
ADD = helper.make_node("Add", ["x", "w"], ["y"], name='say "\N{SNOWMAN}"\n')
MODEL = build([ADD], [tensor("x", ["n", 3])], [tensor("y", ["n", 3])], {"w": A[0]})


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_it_has_the_names_that_the_stand_in_shares_with_the_real_package():
    modules = {name for name, value in vars(onnxruntime).items() if type(value) is type(json)}
    assert (public(stand_in) & public(onnxruntime)) - modules <= public(ferrule)
    for kind in ("InferenceSession", "SessionOptions", "RunOptions"):
        assert public(getattr(stand_in, kind)) <= public(getattr(ferrule, kind))


@pytest.mark.filterwarnings("error")
def test_a_program_gives_the_same():
    def program(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = -1
        options.add_free_dimension_override_by_name("n", 2)
        options.add_initializer("w", weight := ort.OrtValue.ortvalue_from_numpy(A[1]))
        session = ort.InferenceSession(
            MODEL, options, [CPU], enable_fallback=False, disabled_optimizers=["ConstantFolding"]
        )
        yield session.get_inputs()[0].shape, session.get_provider_options(), weight.shape()
        session.set_providers([CPU])
        x, run_options = ort.OrtValue.ortvalue_from_numpy(A), ort.RunOptions()
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        yield session.run(None, {"x": x}, run_options)[0].tolist()
        yield session.run_with_ort_values(None, {"x": x})[0].numpy().tolist()
        binding = session.io_binding()
        binding.bind_cpu_input("x", A)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        yield binding.copy_outputs_to_cpu()[0].tolist()

    assert list(program(ferrule)) == list(program(onnxruntime))


def test_the_files_that_options_ask_for_are_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ferrule.SessionOptions(enable_profiling=True, optimized_model_filepath="copy.onnx")
    session = ferrule.InferenceSession(MODEL, options)
    assert Path("copy.onnx").read_bytes() == MODEL
    Path("copy.onnx").unlink()
    session.run(None, {"x": A})
    session.run_async(None, {"x": A.tolist()}).result()
    assert pickle.loads(pickle.dumps(session)).end_profiling() == ""

    monkeypatch.chdir("..")
    name = session.end_profiling()
    assert [each.name for each in tmp_path.iterdir()] == [name]
    events = json.loads((tmp_path / name).read_text())
    run = [f"{ADD.name}_kernel_time", "model_run"]
    assert [each["name"] for each in events] == ["session_initialization", *run, *run]


def test_given_weights_cross_in_a_pickle_and_are_in_no_file(tmp_path):
    options = ferrule.SessionOptions(optimized_model_filepath=str(tmp_path / "copy.onnx"))
    options.add_initializer("w", A[1, ::-1])
    with pytest.warns(UserWarning, match="not written: it would lack the weights"):
        session = ferrule.InferenceSession(MODEL, options)
    assert not list(tmp_path.iterdir())
    assert_array_equal(pickle.loads(pickle.dumps(session)).run(None, {"x": A}), [A + A[1, ::-1]])
    with pytest.raises(ferrule.InvalidArgument, match="weights that the options give"):
        ferrule.Plan.build(MODEL, options)


def test_mistakes_in_options_are_named():
    options = ferrule.SessionOptions()
    with pytest.raises(ferrule.InvalidArgument, match="length from 0 to 3, got 4"):
        options.add_external_initializers_from_files_in_memory(["w"], [b"abc"], [4])
    with pytest.raises(ferrule.InvalidArgument, match='axis "n"'):
        options.add_free_dimension_override_by_name("n", -1)
    with pytest.raises(ferrule.Unsupported, match="LoRA"):
        ferrule.RunOptions().add_active_adapter(None)
    with pytest.warns(UserWarning, match="no argument 'provider'"):
        ferrule.InferenceSession(MODEL, provider=CPU)
    options.add_initializer("w", A)
    with pytest.raises(ferrule.InvalidArgument, match='"w"'):
        ferrule.InferenceSession(MODEL, options)


@pytest.mark.filterwarnings("error")
def test_the_logs_severity_silences_a_loads_warnings():
    ferrule.InferenceSession(
        one_node("Relu", opset=99), ferrule.SessionOptions(log_severity_level=3)
    )


def test_a_closed_session_takes_no_providers():
    with ferrule.InferenceSession(MODEL) as session:
        pass
    with pytest.raises(ferrule.Closed):
        session.set_providers([CPU])
