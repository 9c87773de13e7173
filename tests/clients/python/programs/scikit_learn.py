"""Trains one group of pipelines, converts them with skl2onnx, and runs them on other rows."""

import sys

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

rng = np.random.default_rng(0)
wine = datasets.load_wine()
order = rng.permutation(len(wine.data))
numbers = wine.data[order].astype(np.float32)
kinds = wine.target[order]
names = wine.target_names[kinds]
amounts = numbers[:, 0] + numbers[:, 6]


def tables():
    with_gaps = np.where(rng.random(numbers.shape) < 0.1, np.nan, numbers)
    bins = KBinsDiscretizer(4, encode="onehot-dense", strategy="uniform")
    columns = make_column_transformer((StandardScaler(), [0, 1, 2]), (bins, [6, 12]))
    words = np.stack([names, rng.choice(["red", "white", "rosé"], len(names))], axis=1)
    forest = RandomForestClassifier(20, random_state=0)
    network = MLPRegressor(hidden_layer_sizes=16, max_iter=20, random_state=0)
    yield "forest", [SimpleImputer(), forest], with_gaps, names, {}
    yield (
        "boosting",
        [GradientBoostingRegressor(n_estimators=20, random_state=0)],
        numbers,
        amounts,
        {},
    )
    yield "svm", [StandardScaler(), PCA(5), SVC()], numbers, kinds, {}
    yield "columns", [columns, LogisticRegression()], numbers, kinds, {}
    yield "categories", [OneHotEncoder(), Ridge()], words, amounts, {}
    yield "network", [StandardScaler(), network], numbers, amounts, {}
    yield "clusters", [StandardScaler(), KMeans(3, random_state=0)], numbers, None, {}


def texts():
    topics = [
        "Oven flour dough salt 220 degrees",
        "thread Mutex lock_free queue C++20 race",
        "train coast ticket 9:30 platform don't",
    ]
    words = [f"{topic} the a of, and. Then?".split() for topic in topics]
    lines = np.array([" ".join(rng.choice(words[kind], rng.integers(2, 9))) for kind in kinds])
    options = {"locale": "C"}  # The default one may not be installed.
    pairs = TfidfVectorizer(ngram_range=(1, 2))
    yield "tf-idf", [pairs, LogisticRegression()], lines, names, {TfidfVectorizer: options}
    counts = CountVectorizer(stop_words=["the", "of"])
    yield "counts", [counts, MultinomialNB()], lines, kinds, {CountVectorizer: options}


def neighbours():
    for model, targets in [
        (KNeighborsClassifier(5, weights="distance"), kinds),
        (KNeighborsRegressor(3), amounts),
    ]:
        for optim in (None, "cdist"):
            name, options = f"{type(model).__name__} {optim}", {type(model): {"optim": optim}}
            yield name, [StandardScaler(), model], numbers, targets, options


def as_lists(output):
    """A classifier's probabilities come as a dict for each row."""
    if isinstance(output, list):
        return [[row[label] for label in sorted(row)] for row in output]
    return output.tolist()


result = {}
for name, steps, rows, targets, options in globals()[sys.argv[1]]():
    pipeline = make_pipeline(*steps).fit(rows[30:], None if targets is None else targets[30:])
    kind = StringTensorType if rows.dtype.kind == "U" else FloatTensorType
    types = [("rows", kind([None, *rows.shape[1:]]))]
    model = to_onnx(pipeline, initial_types=types, options=options)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    result[name] = {
        "operators": [node.op_type for node in model.graph.node],
        "outputs": [as_lists(each) for each in session.run(None, {"rows": rows[:30]})],
        "predicted": pipeline.predict(rows[:30]).tolist(),
    }
