"""The code in docs/ray.md runs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_runs(ray, monkeypatch, capsys):
    from ray import serve

    monkeypatch.chdir(ROOT)
    page = (ROOT / "docs/ray.md").read_text()
    names = {}
    serve.start(proxy_location="HeadOnly")  # The two nodes cannot both have the port.
    try:
        for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(block, names)
    finally:
        serve.shutdown()
    assert "(8, 8, 1024)" in capsys.readouterr().out
    assert names["outputs"]["output0"].shape == (1, 8, 1024)
