"""Where the server finds its models, and how it follows their files."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import ferrule
from clients import WAYS, Client, Refused, answer_on, ask, begin, infer, metric, request_for
from ferrule._serve.loader import Loader
from ferrule._serve.repository import Repository
from ferrule._serve.service import Service
from ferrule._serve.settings import Settings
from served_models import affine, identity, parsed, rename, save
from servers import PATIENCE, Server, eventually

ZERO = np.zeros((1, 3), np.float32)
POLL = ("--poll", 0.02)

CONFIG = """# As people write them for Triton.
name: "tuned"
platform: "onnxruntime_onnx"
max_batch_size: 8
input [ { name: "x" data_type: TYPE_FP32 format: FORMAT_NCHW dims: [ 3 ] } ]
output [ { name: "y", data_type: TYPE_FP32, dims: [ 3 ], label_filename: "labels.txt" } ]
instance_group  # A comment [ with } brackets.
[ { count: 2 kind: KIND_GPU gpus: [ 0, 1 ] }, { kind: KIND_CPU } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
optimization { execution_accelerators { gpu_execution_accelerator : [ {
  name : "tensorrt" parameters { key: "precision_mode" value: "FP16" } } ] } }
version_policy: { latest: { num_versions: 2 } }
parameters { key: "metadata" value: { string_value: "{'task': 'détect'}" } }
model_warmup [ { name: "w" inputs { key: "x" value: { zero_data: true dims: [ 3 ] } } } ]
"""
RESHAPED = """input [ { name: "x" dims: [ 3, 2 ] reshape { shape: [ 1, 3, 2 ] } } ]
output [ { name: "y" dims: [ 6 ] reshape { shape: [ 1, 3, 2 ] } } ]
default_model_filename: "net.onnx"
"""


def offset(server, model, **options):
    return infer(server, model, ZERO, **options)[0, 0]


def offsets(server, model):
    versions = ask(server, f"/v2/models/{model}")[1]["versions"]
    return {each: offset(server, model, model_version=each) for each in versions}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for model in ("bare", "tuned", "all", "specific"):
        for version in (1, 2, 10):
            save(folder / model / str(version) / "model.onnx", affine(version))
    # As Notepad saves them.
    (folder / "tuned" / "config.pbtxt").write_text(CONFIG, "utf-8-sig", newline="\r\n")
    (folder / "tuned" / "labels.txt").write_text("cat\ndog\nbär\n", "utf-8-sig", newline="\r\n")
    (folder / "all" / "config.pbtxt").write_text("version_policy { all {} }")
    (folder / "specific" / "config.pbtxt").write_text("version_policy { specific { versions: 2 } }")
    save(folder / "reshaped" / "1" / "net.onnx", identity("float", "[1, 3, 2]"))
    (folder / "reshaped" / "config.pbtxt").write_text(RESHAPED)
    save(folder / "nested.v2" / "1" / "model.onnx" / "model.onnx", affine(5))
    ferrule.Plan.build(save(folder / "loose.v2.ONNX", affine(7))).save(folder / "built.plan")
    (folder / "._loose.onnx").write_text("macOS leaves these")
    (folder / "notes").mkdir()
    (folder / "README.md").touch()
    alone = tmp_path_factory.mktemp("elsewhere") / "alone"
    save(alone / "3" / "model.onnx", affine(3))
    with Server(folder, alone, folder / "bare") as server:
        yield server


def test_models_are_named_after_their_files_and_folders(server):
    names = "all, alone, bare, built, loose.v2, nested.v2, reshaped, specific, tuned"
    assert server.line.startswith(f"Serving {names} at ")
    found = {name: offset(server, name) for name in ("alone", "built", "loose.v2", "nested.v2")}
    assert found == {"alone": 3, "built": 7, "loose.v2": 7, "nested.v2": 5}


def test_version_policies(server):
    assert offsets(server, "bare") == {"10": 10}
    assert offsets(server, "tuned") == {"2": 2, "10": 10}
    assert offsets(server, "all") == {"1": 1, "2": 2, "10": 10}
    assert offsets(server, "specific") == {"2": 2}
    assert offset(server, "all") == 10
    with pytest.raises(Refused, match='404 "bare" has no version "1": it has 10'):
        offset(server, "bare", model_version="1")


def test_a_configuration_reaches_the_clients(server):
    with Client(server, "grpc") as client:
        config = client.triton.get_model_config("tuned", as_json=True)["config"]
    assert (config["max_batch_size"], config["input"][0]["format"]) == (8, "FORMAT_NCHW")
    assert [output["name"] for output in config["output"]] == ["y"]
    assert config["parameters"]["metadata"]["string_value"] == "{'task': 'détect'}"


def test_classes_have_labels(server):
    y = infer(server, "tuned", np.float32([[1, 0, 2], [0, 3, 1]]), "json", class_count=2)
    assert y.tolist() == [["14.0:2:bär", "12.0:0:cat"], ["16.0:1:dog", "12.0:2:bär"]]


def test_reshapes(server):
    x = np.arange(6, dtype=np.float32)
    np.testing.assert_array_equal(infer(server, "reshaped", x.reshape(3, 2)), x, strict=True)
    with pytest.raises(Refused, match=r"400 .*expected the shape \[3, 2\], got \[2, 3\]"):
        infer(server, "reshaped", x.reshape(2, 3))


@pytest.mark.parametrize("flags", [[], ["--isolate", "--max-batch", 4]])
def test_no_request_fails_while_a_model_is_replaced(tmp_path, flags):
    path, done = save(tmp_path / "m.onnx", affine(0)), threading.Event()

    def offsets_seen(way):
        with Client(server, way) as client:
            return [client.y("m", ZERO)[0, 0] for _ in iter(done.is_set, True)]

    with Server(path, *POLL, *flags) as server, ThreadPoolExecutor() as threads:
        clients = [threads.submit(offsets_seen, way) for way in WAYS]
        try:
            for new in range(1, 6):
                if new % 2:
                    save(path, affine(new))
                else:
                    onnx.save(parsed(affine(new)), path)
                eventually(lambda new=new: offset(server, "m") == new)
        finally:
            done.set()
        for seen in (client.result() for client in clients):
            assert seen == sorted(seen) and len(set(seen)) > 1


def test_a_request_ends_on_the_model_that_it_began_with(tmp_path):
    path, request = save(tmp_path / "m.onnx", affine(1)), request_for([[0, 0, 0]], "FP32")
    with Server(path, *POLL) as server:
        connection = begin(server, "m", request, sent=-1)
        eventually(lambda: metric(server, "requests_in_flight"))
        save(path, affine(2))
        eventually(lambda: offset(server, "m") == 2)
        connection.sendall(b"}")
        assert answer_on(connection)[1]["outputs"][0]["data"] == [1, 1, 1]


def test_a_file_that_does_not_load_leaves_the_old_one_serving(tmp_path):
    path = save(tmp_path / "m.onnx", affine(1))
    whole = path.read_bytes()
    damages = [lambda: path.write_bytes(whole[:50]), lambda: path.write_bytes(b""), path.unlink]
    with Server(path, *POLL) as server:
        for count, damage in enumerate(damages, 1):
            damage()
            eventually(lambda count=count: metric(server, "loads_total", result="failed") >= count)
            assert offset(server, "m") == 1
        assert 'cannot load "m", so the old one goes on' in server.log()
        save(path, affine(2))
        eventually(lambda: offset(server, "m") == 2)


def test_a_folder_gains_and_loses_models_and_versions(tmp_path):
    save(tmp_path / "m" / "1" / "model.onnx", affine(1))
    with Server(tmp_path, *POLL) as server:
        (tmp_path / "m" / "2").mkdir()
        eventually(lambda: "has no model.onnx" in server.log())
        assert offsets(server, "m") == {"1": 1}
        save(tmp_path / "m" / "2" / "model.onnx", affine(2))
        eventually(lambda: offset(server, "m") == 2)
        rename(tmp_path / "m" / "2", tmp_path / "m" / ".2")
        eventually(lambda: offset(server, "m") == 1)

        added = save(tmp_path / "new.onnx", affine(3))
        eventually(lambda: ask(server, "/v2/models/new/ready")[0] == 200)
        added.unlink()
        eventually(lambda: ask(server, "/v2/models/new/ready")[0] == 404)

        rename(tmp_path, moved := tmp_path.with_name("moved"))
        try:
            eventually(lambda: "the models stay" in server.log())
            assert offset(server, "m") == 1
        finally:
            rename(moved, tmp_path)


@pytest.mark.parametrize("weights_first", [True, False])
def test_external_weights_are_followed_too_and_never_mixed(tmp_path, weights_first):
    model = parsed("g (float[n, 3] x) => (float[n, 3] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 1, 1]), "w"))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    with Server(tmp_path, *POLL) as server:
        assert offset(server, "m") == 1
        steps = [lambda: np.float32([2, 2, 2]).tofile(tmp_path / "w"), (tmp_path / "m.onnx").touch]
        first, second = steps if weights_first else reversed(steps)
        first()
        eventually(lambda: "only some have changed" in server.log())
        assert offset(server, "m") == 1
        second()
        eventually(lambda: offset(server, "m") == 2)


def test_a_load_whose_worker_dies_is_tried_again(tmp_path):
    path, faults = save(tmp_path / "m.onnx", affine(1)), []

    def load(file):
        if faults:
            raise faults.pop()
        return ferrule.InferenceSession(file)

    async def replace():
        service = Service(Settings())
        loader = Loader(service, Repository([path]), load)
        await loader.load_all()
        following, old = asyncio.create_task(loader.follow(0.001)), service.model("m")
        faults.extend(ferrule.WorkerCrashed("killed") for _ in range(3))
        save(path, affine(2))
        await asyncio.to_thread(eventually, lambda: service.model("m") is not old)
        following.cancel()
        return await service.model("m").infer([("x", ZERO)], [], time.monotonic() + PATIENCE)

    assert asyncio.run(replace())["y"][0, 0] == 2
    assert not faults
