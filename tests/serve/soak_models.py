"""Models whose answer proves which request and which generation of the file it came from."""

import os
import threading
import time

import numpy as np
import onnx
from onnx import numpy_helper

TABLE_ROWS = 16
ROLLS = 4

# Every number is a small whole one, so the answer is exact. An index past the table fails the run.
TEXT = """
<ir_version: 9, opset_import: ["": 18]>
soak (float[N, L, {width}] x, int64[N] index) => (float[N, L, {width}] y, int64[N] generation)
{{
    a = MatMul(x, roll)
    offset = Gather(table, index)
    b = Add(a, offset)
    c = MatMul(b, roll)
    d = Relu(c)
    e = MatMul(d, roll)
    f = Relu(e)
    y = MatMul(f, roll)
    generation = Gather(stamps, index)
}}
"""


class Model:
    """A model's file. One thread may replace it while many check answers."""

    def __init__(self, path, width, length):
        self.path, self.name, self.width, self.length = path, path.stem, width, length
        self.written = self.served = 0  # The newest generation in the file, and in an answer.
        self.lock = threading.Lock()
        self.path.write_bytes(self.content(0))

    def content(self, generation):
        model = onnx.parser.parse_model(TEXT.format(width=self.width))
        weights = {
            "roll": np.roll(np.eye(self.width, dtype=np.float32), generation, axis=1),
            "table": np.float32(np.arange(TABLE_ROWS) + TABLE_ROWS * generation)[:, None, None],
            "stamps": np.full(TABLE_ROWS, generation, np.int64),
        }
        model.graph.initializer.extend(map(numpy_helper.from_array, weights.values(), weights))
        return model.SerializeToString()

    def next_content(self):
        self.written += 1
        return self.content(self.written)

    def broken_contents(self):
        """Of a generation that no answer may have."""
        whole = self.content(-1)
        return [b"", b"no model", whole[: len(whole) // 2], whole.replace(b"Relu", b"Nope")]

    def rename_over(self, content):
        aside = self.path.with_suffix(".part")
        aside.write_bytes(content)
        os.replace(aside, self.path)

    def write_in_place(self, content, pause):
        with self.path.open("wb", buffering=0) as file:
            file.write(content[: len(content) // 2])
            time.sleep(pause)
            file.write(content[len(content) // 2 :])

    def feeds(self, rng, length):
        rows = rng.integers(1, 3)
        x = rng.integers(0, 2**16, (rows, length, self.width), np.uint16).astype(np.float32)
        return {"x": x, "index": rng.integers(0, TABLE_ROWS, rows)}

    def check(self, feeds, outputs, oldest):
        """`oldest` was being served before the request was sent, so no older one may answer."""
        generation = int(outputs["generation"][0])
        assert oldest <= generation <= self.written, f"{self.name}: generation {generation}"
        assert outputs["generation"].tolist() == [generation] * len(feeds["index"])
        offsets = np.float32(feeds["index"] + TABLE_ROWS * generation)[:, None, None]
        expected = np.roll(feeds["x"], ROLLS * generation, axis=2) + offsets
        assert np.array_equal(outputs["y"], expected), f"{self.name}: a wrong answer"
        with self.lock:
            self.served = max(self.served, generation)
