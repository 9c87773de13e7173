"""The benchmark's networks in a form that is small enough to carry: their weights are seeded.

NAME.onnx expects its large weights in NAME.weights, which `unpack` makes. NAME.json has the same
graph for a Python without ONNX's package, and NAME.npz its small constants and the weights' scales.
"""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench import models
from bench.models import Array, Feeds

TINY = ("yolo-tiny", "rtdetr-tiny")  # Small enough for a software driver.
SINGLE = (*models.MAIN, *TINY)  # At batch 1.
NAMES = (*SINGLE, *models.BATCHED)


@dataclass
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def with_last_reads(nodes: list[Node]) -> list[tuple[Node, set[str]]]:
    """Each node, and the values that no later one reads."""
    last_reader = {name: index for index, node in enumerate(nodes) for name in node.inputs if name}
    return [
        (node, {name for name in node.inputs if last_reader.get(name) == index})
        for index, node in enumerate(nodes)
    ]


@dataclass
class Network:
    nodes: list[Node]
    output: str
    seeded: dict[str, list[int]]  # Each weight's shape, in the order of the weights' file.
    arrays: dict[str, Array]  # The constants, and for a seeded weight a scale for each row.

    def save(self, stem: Path) -> None:
        graph = {
            "nodes": [asdict(node) for node in self.nodes],
            "output": self.output,
            "seeded": self.seeded,
            "arrays": list(self.arrays),
        }
        stem.with_suffix(".json").write_text(json.dumps(graph))
        np.savez_compressed(stem.with_suffix(".npz"), *self.arrays.values())

    @classmethod
    def load(cls, stem: Path) -> "Network":
        graph = json.loads(stem.with_suffix(".json").read_text())
        with np.load(stem.with_suffix(".npz")) as file:
            arrays = {name: file[f"arr_{i}"] for i, name in enumerate(graph["arrays"])}
        nodes = [Node(**node) for node in graph["nodes"]]
        return cls(nodes, graph["output"], graph["seeded"], arrays)

    def weight(self, name: str) -> Array:
        """Uniform noise, whose deviation in each row is that row's scale."""
        shape, seed = self.seeded[name], list(self.seeded).index(name)
        noise = np.random.default_rng(seed).random(shape, np.float32)
        noise -= 0.5
        noise *= (12**0.5 * self.arrays[name]).reshape(-1, *[1] * (len(shape) - 1))
        return noise

    def constants(self) -> dict[str, Array]:
        return self.arrays | {name: self.weight(name) for name in self.seeded}


def unpack(stem: Path, folder: Path) -> Path:
    """Writes a model that any engine can load into `folder`."""
    network = Network.load(stem)
    with (folder / f"{stem.name}.weights").open("wb") as file:
        for name in network.seeded:
            network.weight(name).tofile(file)
    return Path(shutil.copy(stem.with_suffix(".onnx"), folder))


def feeds(name: str, seed: int = 0) -> Feeds:
    return {"images": models.pictures(1, 64, seed)} if name in TINY else models.feeds(name, seed)
