"""ferrule.ray, where Ray is not installed. `make test-ray` tests it with Ray."""

import importlib
import sys

import pytest


def test_the_import_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "ferrule.ray", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"ray is missing.*pip install .*\[ray\]"):
        importlib.import_module("ferrule.ray")
