"""The first steps in docs/serve.md work as they are written, but for the port."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import ferrule
from servers import ROOT, Server

PAGE = (ROOT / "docs" / "serve.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_from_a_model_to_a_first_request(tmp_path, capsys):
    start, describe, infer = blocks("sh")
    model = ROOT / re.search(r"ferrule serve (\S+)", start)[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    with Server(model) as server:

        def here(code):
            return code.replace(":8000", f":{server.http.rpartition(':')[2]}")

        def answer(commands):
            variables = os.environ | {"PATH": path}
            return json.loads(
                subprocess.check_output(here(commands), shell=True, cwd=tmp_path, env=variables)
            )

        assert answer(describe) == json.loads(blocks("json")[0])
        (output,) = answer(infer)["outputs"]
        exec(here(blocks("python")[0]), {})

    grey = {"images": np.full((1, 3, 256, 256), 0.5, np.float32)}
    (expected,) = ferrule.InferenceSession(model).run(None, grey)
    np.testing.assert_array_equal(np.float32(output["data"]).reshape(output["shape"]), expected)
    assert capsys.readouterr().out == "(1, 8, 1024)\n"
