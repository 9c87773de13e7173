"""examples/ray_detect.py gives what one process gives."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
from examples import ray_detect

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "demo/shapes.onnx"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for picture in (ROOT / "demo/pictures").glob("*.jpg"):
        for copy in range(12):
            shutil.copy(picture, folder / f"{copy} é {picture.name}")
    (folder / "broken.png").write_text("no picture")
    (folder / "notes.txt").write_text("left alone")
    return folder


def check(lines, folder):
    results = [json.loads(line) for line in lines]
    by_picture = {result.pop("picture"): result for result in results}
    assert len(by_picture) == len(results)
    assert list(by_picture.pop(str(folder / "broken.png"))) == ["error"]
    detector = ferrule.Detector(MODEL)
    expected = {
        str(path): {"detections": [found._asdict() for found in detector.detect(path)]}
        for path in folder.glob("*.jpg")
    }
    assert all(result["detections"] for result in expected.values())
    assert by_picture == json.loads(json.dumps(expected))


def run_example(*arguments):
    command = [sys.executable, ray_detect.__file__, MODEL, *arguments]
    return subprocess.check_output(command, text=True, timeout=600).splitlines()


def test_on_a_ray_of_its_own(folder, cluster):
    check(run_example(folder), folder)


def test_on_a_cluster(folder, cluster):
    check(run_example(folder, "--address", cluster), folder)


def test_an_actor_is_killed_midway(folder, ray, tmp_path, monkeypatch):
    class Doomed(ray_detect.Detect):
        """Notes each load. The first actor to reach its third picture dies there."""

        def __init__(self, model):
            super().__init__(model)
            self.pictures = 0
            context = ray.get_runtime_context()
            with (tmp_path / "loads").open("a") as loads:
                print(context.get_node_id(), context.get_actor_id(), os.getpid(), file=loads)

        def find(self, picture):
            self.pictures += 1
            if self.pictures == 3:
                try:
                    (tmp_path / "killed").symlink_to(str(os.getpid()))
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileExistsError:
                    pass
            return super().find(picture)

    monkeypatch.setattr(ray_detect, "Detect", Doomed)
    # Each actor fills a node, and none takes work before both are there.
    monkeypatch.setattr(ray.data.DataContext.get_current(), "wait_for_min_actors_s", 600)
    check(ray_detect.detect(MODEL, folder, actors=2, cpus=2), folder)

    loads = [line.split() for line in (tmp_path / "loads").read_text().splitlines()]
    nodes, actors, processes = zip(*loads, strict=True)
    assert str((tmp_path / "killed").readlink()) in processes
    assert (len(set(nodes)), len(set(actors))) == (2, 2)
    assert len(set(processes)) == len(processes) == 3  # One load in each, and one restart.
