"""scikit-learn's pipelines, as skl2onnx writes them."""

import numpy as np
import pytest
from both_engines import on_both
from numpy.testing import assert_allclose, assert_array_equal

NEEDS = {
    "tables": {"Imputer", "OneHotEncoder", "SVMClassifier", "TreeEnsembleClassifier", "ZipMap"},
    "texts": {"StringNormalizer", "TfIdfVectorizer", "Tokenizer"},
    "neighbours": {"CDist", "Scan"},
}


def assert_same(actual, expected, name):
    if np.array(expected).dtype.kind == "f":
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=name)
    else:
        assert_array_equal(actual, expected, err_msg=name)


@pytest.mark.parametrize("group", NEEDS)
def test_pipelines(tmp_path, group):
    real, ours, runs = on_both(tmp_path, "scikit_learn.py", group)
    assert {operator for each in ours.values() for operator in each["operators"]} >= NEEDS[group]
    for name, pipeline in ours.items():
        for got, expected in zip(pipeline["outputs"], real[name]["outputs"], strict=True):
            assert_same(got, expected, name)
        assert_same(np.ravel(pipeline["outputs"][0]), pipeline["predicted"], name)
    assert runs == {"cpu": len(real)}
