"""Choosing a GPU, and Python's threads and exits on one. Each runs in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from places import PACKAGES, PROGRAM, ROOT, on_linux
from small_models import build, helper, tensor

# Under Wine the driver is chosen from outside, for the whole run.
LAVAPIPE = [] if sys.platform == "win32" else [ROOT / "tools/with-lavapipe"]
USING_IT = {"FERRULE_SOFTWARE_GPU": "1", "FERRULE_TEST_DEVICES": "vulkan", "FERRULE_CACHE": "0"}


def on_lavapipe(*command, status=0, **variables):
    """What the command prints, with no CUDA card in sight."""
    path = f"{PACKAGES}{os.pathsep}{Path(__file__).parent}"
    variables = USING_IT | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": path} | variables
    settings = {name: str(value) for name, value in variables.items()}
    if LAVAPIPE:  # It sets some of the same.
        command = [*LAVAPIPE, "env", *map("=".join, settings.items()), *command]
    done = subprocess.run(
        command,
        env=os.environ if LAVAPIPE else os.environ | settings,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def script(body, **variables):
    source = "from small_models import *\n" + textwrap.dedent(body)
    return on_lavapipe(sys.executable, "-c", source, **variables).splitlines()


def doctor(**variables):
    report = json.loads(on_lavapipe(PROGRAM, "doctor", "--json", **variables))
    return {each["name"]: each["problem"] for each in report["devices"]}, report["auto"]


def test_doctor_lists_the_devices():
    problems, best = doctor()
    assert (problems["cpu"], problems["vulkan:0"], best) == ("", "", "vulkan:0")
    assert problems["cuda"]
    assert "llvmpipe" in on_lavapipe(PROGRAM, "doctor")


def test_a_software_driver_counts_only_if_asked():
    problems, best = doctor(FERRULE_SOFTWARE_GPU="")
    assert "FERRULE_SOFTWARE_GPU=1" in problems["vulkan:0"]
    assert best == "cpu"
    command = [PROGRAM, "bench", "demo/shapes.onnx", "--device", "vulkan"]
    assert "FERRULE_SOFTWARE_GPU=1" in on_lavapipe(*command, status=1, FERRULE_SOFTWARE_GPU="")


@on_linux
def test_no_driver_is_said_to_be_that(tmp_path):
    problems, best = doctor(VK_ICD_FILENAMES=tmp_path / "none.json", VK_INSTANCE_LAYERS="")
    assert "no Vulkan driver is installed" in problems["vulkan"]
    assert best == "cpu"


def test_names():
    lines = script("""
        print(*ferrule.Device.available())
        print(*(ferrule.Device(name).name for name in ("vulkan", "vulkan:0", "auto")))
        for name in *(f"vulkan:{end}" for end in (1, "", -1, "0x", 10**30)), "cpu:0", "":
            try:
                ferrule.Device(name)
            except ferrule.DeviceUnavailable as error:
                print(error)
    """)
    assert lines[:3] == [
        "cpu reference vulkan:0",
        "vulkan:0 vulkan:0 vulkan:0",
        'device "vulkan:1" is not available: the last card is vulkan:0',
    ]
    assert ['expected "cpu"' in line for line in lines[3:]] == [True] * 6


@on_linux
def test_a_cpu_session_loads_no_driver():
    lines = script(
        """
        for providers in None, ["CPUExecutionProvider"], ["DmlExecutionProvider"]:
            ferrule.InferenceSession(products(1), providers=providers).run(None, matrices(2))
            print("libvulkan" in Path("/proc/self/maps").read_text())
        """,
        FERRULE_TEST_DEVICES="",
    )
    assert lines == ["False", "False", "True"]


def test_inspect_shows_where_each_step_runs(tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "x"], ["square"], name="product"),
        helper.make_node("Det", ["square"], ["y"], name="determinant"),
    ]
    model = tmp_path / "model.onnx"
    model.write_bytes(build(nodes, [tensor("x", [3, 3])], [tensor("y", [])]))
    command = [PROGRAM, "inspect", model, "--device", "vulkan"]
    steps = json.loads(on_lavapipe(*command, "--json"))["steps"]
    places = [(step["node"], step["device"]) for step in steps]
    assert places == [("product", "vulkan:0"), ("determinant", "cpu")]
    assert "1  on vulkan:0" in on_lavapipe(*command)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (3, [("exp", "map", 96), ("joined", "copy", 96)]),
        ("rows", [("exp", "map", 0), ("joined", "copy", 0), ("again", "copy", 0)]),
    ],
)
def test_inspect_lists_the_copies_that_fixed_sizes_leave(tmp_path, rows, expected):
    nodes = [
        helper.make_node("Exp", ["x"], ["powers"], name="exp"),
        helper.make_node("Concat", ["powers", "x"], ["both"], name="joined", axis=0),
        helper.make_node("Sqrt", ["x"], ["roots"], name="root"),
        helper.make_node("Concat", ["both", "roots"], ["y"], name="again", axis=0),
    ]
    model = tmp_path / "model.onnx"
    model.write_bytes(build(nodes, [tensor("x", [rows, 4])], [tensor("y", [None, 4])]))
    steps = json.loads(on_lavapipe(PROGRAM, "inspect", model, "--device", "vulkan", "--json"))
    found = [(step["node"], step["kernel"], step["bytes"]) for step in steps["steps"]]
    assert [step for step in found if step[0] != "root"] == expected


@pytest.mark.parametrize("check", ["check_patterns", "check_random_graphs"])
def test_the_rewrites_for_gpus_change_no_result(check):
    script(f"import gpu_graph_checks; gpu_graph_checks.{check}()")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_the_gpu_and_exits():
    lines = script(
        """
        import warnings
        warnings.filterwarnings("ignore", ".*fork")
        session, feeds = ferrule.InferenceSession(products(2)), matrices(2)
        session.run(None, feeds)
        if os.fork() == 0:
            try:
                session.run(None, feeds)
            except ferrule.DeviceUnavailable as error:
                print("before this process forked" in str(error))
            sys.exit(3)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        print(status, (session.run(None, feeds)[0] == feeds["x"]).all())
    """,
        VK_INSTANCE_LAYERS="",
    )  # At exit, the layer waits for a thread that a child lacks.
    assert lines == ["True", "3 True"]


# The others stop runs that would keep a software driver busy for hours, or are about the CPU.
LIFETIMES = "threads_get or threads_load or trim or closing or spawned or daemon"


def test_lifetimes():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", LIFETIMES]
    command += ["-o", "pythonpath=.", "tests/python/test_lifetimes.py"]
    assert "9 passed" in on_lavapipe(*command)


def test_binding_copies_an_input_from_the_host():
    lines = script("""
        import ferrule
        ferrule.install_as_onnxruntime()
        import onnxruntime
        session = onnxruntime.InferenceSession(one_node("Neg", [2]), None, ["DmlExecutionProvider"])
        binding, x = session.io_binding(), np.ones(2, np.float32)
        binding.bind_cpu_input("x", x)
        binding.bind_output("y")
        x[:] = 5
        session.run_with_iobinding(binding)
        print(binding.copy_outputs_to_cpu()[0].tolist())
    """)
    assert lines == ["[-1.0, -1.0]"]


def test_denormals_keep_their_meaning_on_vulkan():
    script("""
        from test_extremes import *

        def check(body, x, expected, **weights):
            np.testing.assert_allclose(run(body, f32(x), "vulkan", **weights), expected, atol=1e-4)

        check("g = Add(x, guard) y = Div(x, g)", [0, 2], [0, 1], guard=f32(1e-38))
        check("g = Clip(x, guard) y = Log(g)", [0, 1], [np.log(TINIEST), 0], guard=TINIEST)
        check("p = Softmax(x) y = Log(p)", [0, -90], [0, -90])
    """)


def test_language_models_give_the_cpus_results():
    """Bands become masks and packed weights floats. A cache and its attention stay on the host."""
    script(
        """
        from decoder_nodes import DECODER_NODES
        from single_node import Node, byte, i64, real

        q, keys = real(2, 4, 5, 8), real(2, 2, 9, 8)
        q[0, 0, 0] = np.nan  # This query sees no key.
        lengths = None, None, None, i64([3, 9])
        sizes = {"K": 64, "N": 8, "block_size": 32}
        on_gpu = [
            Node("Attention", q, keys, keys, *lengths, is_causal=1, opset=24),
            Node("Attention", q[1:], *[keys[1:]] * 2, None, *[keys[:1]] * 2, is_causal=1, opset=23),
            Node("com.microsoft.MatMulNBits", real(3, 64), byte(8, 2, 16), real(8, 2), **sizes),
        ]
        for node in on_gpu + DECODER_NODES:
            session = ferrule.InferenceSession(node.model("weights"), device="vulkan")
            steps = []
            outputs = session._run((), {"x0": node.feeds["x0"]}, (), None, steps)
            for ours, expected in zip(outputs, node.run("weights"), strict=True):
                np.testing.assert_allclose(ours, expected, 1e-3, 1e-3)
            kernels = [kernel for _, kernel, *_ in steps]
            assert node not in on_gpu or not any("host" in each for each in kernels), kernels
            print(kernels)
        """
    )
