"""A Ray that ferrule starts keeps to the machine. Each program here gets a network of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import ferrule

ROOT = Path(__file__).parents[2]

# Both ends of the link are inside, and no route leads out. Ray then takes the host's name.
ADDRESS = "192.0.2.1"
NETWORK = f"""
    ip link set lo up
    ip link add near type veth peer name far
    ip address add {ADDRESS}/32 dev near
    ip link set near up
    hostname {ADDRESS}
    exec "$@"
"""

# Ray looks for a TPU's device files, and this machine is to seem to have some.
BEFORE = """
import json, os, subprocess, time
from pathlib import Path
from ray._private.accelerators import TPUAcceleratorManager

TPUAcceleratorManager.get_current_node_num_accelerators = lambda: 4
"""

AFTER = """
def output(command):
    return subprocess.check_output(command.split(), text=True).splitlines()

names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
print(json.dumps({
    "listening": [line.split(None, 4)[4] for line in output("ss -Hlntup")],
    "unroutable": int(counts[names.index("OutNoRoutes")]),
    "home": os.environ["HOME"],
}))
"""


@pytest.fixture
def observe(tmp_path):
    """Runs a program, and tells what its network was like at the end."""

    def observe(program):
        record = tmp_path / "record"
        record.touch()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not re.search("^RAY_[A-Z]|^CUDA_VISIBLE|(?i:_proxy)$", name)
        }
        path = os.pathsep.join([str(ROOT / "tests/ray/recorder"), os.environ["PYTHONPATH"]])
        own = {"PYTHONPATH": path, "RECORD": str(record), "HOME": str(tmp_path)}
        apart = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-ec", NETWORK, "sh"]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            output = subprocess.check_output(
                [*apart, sys.executable, "-c", BEFORE + program + AFTER],
                env={**inherited, **own, "RAY_TMPDIR": folder},
                cwd=ROOT,
                text=True,
                timeout=900,
            )
        seen = json.loads(re.search(r'^\{"listening.*', output, re.MULTILINE)[0])
        loopback = re.compile(r"(127\.0\.0\.1|\[::1\]|\[::ffff:127\.0\.0\.1\]):")
        seen["exposed"] = [line for line in seen["listening"] if not loopback.match(line)]
        return {**seen, "asked": set(record.read_text().split()), "output": output}

    return observe


def test_the_checks_catch_a_plain_ray(observe):
    seen = observe("""
import ray

ray.init()
deadline = time.monotonic() + 120
while "169.254" not in Path(os.environ["RECORD"]).read_text() and time.monotonic() < deadline:
    time.sleep(0.1)
""")
    assert seen["asked"] == {"169.254.169.254", "metadata.google.internal"}
    assert seen["exposed"]
    assert seen["unroutable"]  # Native code, which the recorder cannot see, sought a way out.


def check(seen, home):
    assert seen["exposed"] == []
    assert seen["asked"] == set()
    assert seen["unroutable"] == 0
    assert seen["home"] == str(home)
    assert any(line.startswith("127.0.0.1:8000 ") for line in seen["listening"])
    assert any("ServeRepli" in line for line in seen["listening"])


def test_the_manual(observe, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/ray.md").read_text(), re.DOTALL)
    # The page's replicas take four CPUs, however many this machine has.
    cpus = "import ray._private.utils\nray._private.utils.get_num_cpus = lambda *_, **__: 4\n"
    last = 'print(boxes.shape, np.array_equal(boxes, outputs["output0"]))'
    seen = observe(cpus + "".join(blocks) + last)
    assert "(8, 8, 1024)" in seen["output"]
    assert "(1, 8, 1024) True" in seen["output"]
    check(seen, tmp_path)


def test_a_deployment_of_a_path(observe, tmp_path):
    program = """
import ferrule.ray
from ray import serve

serve.run(ferrule.ray.deployment("demo/shapes.onnx"))
"""
    check(observe(program), tmp_path)


@pytest.mark.parametrize("how", ["RAY_ADDRESS", "ray start"])
def test_a_cluster_that_is_there_is_joined(cluster, tmp_path, how):
    environment = {**os.environ, "RAY_TMPDIR": str(tmp_path)}
    if how == "RAY_ADDRESS":
        environment["RAY_ADDRESS"] = cluster
    else:
        (tmp_path / "ray").mkdir()
        (tmp_path / "ray/ray_current_cluster").write_text(cluster)
    program = 'import ferrule.ray, ray; ferrule.ray.put("demo/shapes.onnx"); print(ray.nodes())'
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=environment, cwd=ROOT, text=True, timeout=600
    )
    assert output.count("NodeID") == 2


@pytest.mark.parametrize(
    "options", [{"include_dashboard": True}, {"runtime_env": {"worker_process_setup_hook": print}}]
)
def test_what_would_undo_it_is_refused(ray, options):
    with pytest.raises(ferrule.InvalidArgument, match=r"call ray.init\(\) first"):
        ferrule.ray.init("local", **options)
