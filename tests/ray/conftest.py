"""One Ray for all the tests: two nodes on loopback, with two CPUs each."""

import os
import tempfile

import pytest

STORE_BYTES = 300 << 20

# On a busy machine, Ray's own limits are too short for its processes to start.
os.environ.update(
    RAY_raylet_start_wait_time_s="300",
    RAY_agent_register_timeout_ms="300000",
    RAY_worker_register_timeout_seconds="300",
    RAY_enable_worker_prestart="0",
)


@pytest.fixture(scope="session")
def cluster():
    """Its address."""
    import ray
    from ray.cluster_utils import Cluster

    import ferrule.ray

    # pytest's own folders have paths too long for a socket's.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(RAY_TMPDIR=folder, HOME=folder)  # Ray keeps a token at home.
        os.environ["CUDA_VISIBLE_DEVICES"] = "99"  # The second node's GPU, which CUDA cannot find.
        ferrule.ray.init("local", num_cpus=2, num_gpus=0, object_store_memory=STORE_BYTES)
        try:
            # A head that Cluster started would ask metadata services, and report to Ray's makers.
            nodes = Cluster()
            nodes.head_node = ray._private.worker._global_node
            second = nodes.add_node(num_cpus=2, num_gpus=1, object_store_memory=STORE_BYTES)
            try:
                assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
                yield nodes.address
            finally:
                nodes.remove_node(second)
        finally:
            ray.shutdown()


@pytest.fixture(scope="session")
def ray(cluster):
    import ray

    return ray


@pytest.fixture(scope="session")
def affine():
    """Makes a model of `y = 2 x + 1` and `total = sum(x)`, for x of [rows, 3]."""
    from onnx import parser

    def model(rows="n"):
        text = f"""
            <ir_version: 10, opset_import: ["" : 18]>
            affine (float[{rows}, 3] x) => (float[{rows}, 3] y, float total)
            <float two = {{2}}, float one = {{1}}> {{
                twice = Mul(x, two)
                y = Add(twice, one)
                total = ReduceSum<keepdims = 0>(x)
            }}"""
        return parser.parse_model(text).SerializeToString()

    return model
