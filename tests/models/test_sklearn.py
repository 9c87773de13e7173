"""Models that scikit-learn trains and skl2onnx converts, against their own predictions."""

import numpy as np
import pytest
import skl2onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import (
    calibration,
    compose,
    decomposition,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import ferrule

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
TRAIN, TEST = RANDOM.standard_normal((2, 203, 6)).astype(np.float32)
TARGET = TRAIN[:, 0] + TRAIN[:, 1] * TRAIN[:, 2] + RANDOM.standard_normal(203) / 4
LABELS = {
    "two": (TARGET > 0) * 5 + 2,
    "four": np.array(["low", "mid", "high", "top"])[np.digitize(TARGET, [-1, 0, 1])],
}


def each(*models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


def fit(model, *data):
    model = clone(model)
    model.set_params(**{key: 0 for key in model.get_params() if key.endswith("random_state")})
    return model.fit(*data)


def run(model, x, **options):
    if "initial_types" not in options:
        options["X"] = x[:1]
    session = ferrule.InferenceSession(skl2onnx.to_onnx(model, **options).SerializeToString())
    return session.run(None, {"X": x})


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=1e-4, atol=1e-5)


def with_gaps(x):
    return np.where(np.random.default_rng(1).random(x.shape) < 0.2, np.nan, x)


@pytest.mark.parametrize("labels", LABELS)
@each(
    tree.DecisionTreeClassifier(),
    ensemble.RandomForestClassifier(20),
    ensemble.ExtraTreesClassifier(11, max_depth=5),
    ensemble.GradientBoostingClassifier(n_estimators=10),
    ensemble.HistGradientBoostingClassifier(max_iter=10),
    ensemble.AdaBoostClassifier(n_estimators=5),
    ensemble.BaggingClassifier(n_estimators=3),
    linear_model.LogisticRegression(),
    linear_model.SGDClassifier("log_loss"),
    calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    naive_bayes.GaussianNB(),
    neighbors.KNeighborsClassifier(),
    neural_network.MLPClassifier(8, max_iter=20),
    make_pipeline(
        preprocessing.StandardScaler(), decomposition.PCA(3), linear_model.LogisticRegression()
    ),
)
def test_classifiers(model, labels):
    model = fit(model, TRAIN, LABELS[labels])
    predicted, maps = run(model, TEST)
    assert predicted.tolist() == model.predict(TEST).tolist()
    scores = np.array([[row[label] for label in model.classes_] for row in maps])
    assert_close(scores, model.predict_proba(TEST))


@pytest.mark.parametrize("labels", LABELS)
@each(
    *[svm.SVC(kernel=kernel) for kernel in ["linear", "poly", "rbf", "sigmoid"]],
    svm.NuSVC(nu=0.2),
    svm.LinearSVC(),
    linear_model.RidgeClassifier(),
)
def test_classifiers_of_margins(model, labels):
    model = fit(model, TRAIN, LABELS[labels])
    options = {"zipmap": False} if hasattr(model, "support_") else None
    predicted, scores = run(model, TEST, options=options)
    assert predicted.tolist() == model.predict(TEST).tolist()
    if labels == "four":
        assert_close(scores, model.decision_function(TEST))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_probabilities_of_a_support_vector_machine():
    model = fit(svm.SVC(probability=True), TRAIN, LABELS["four"])
    assert_close(run(model, TEST, options={"zipmap": False})[1], model.predict_proba(TEST))


@each(
    tree.DecisionTreeRegressor(),
    ensemble.RandomForestRegressor(20),
    ensemble.GradientBoostingRegressor(n_estimators=20),
    ensemble.HistGradientBoostingRegressor(max_iter=20),
    ensemble.AdaBoostRegressor(n_estimators=5),
    ensemble.IsolationForest(n_estimators=5),
    linear_model.LinearRegression(),
    svm.SVR(),
    svm.LinearSVR(),
    svm.OneClassSVM(),
)
def test_regressors(model):
    model = fit(model, TRAIN, TARGET)
    assert_close(run(model, TEST, target_opset={"": 21, "ai.onnx.ml": 3})[0], model.predict(TEST))


@each(ensemble.RandomForestRegressor(5), linear_model.Ridge())
def test_several_targets(model):
    model = fit(model, TRAIN, np.stack([TARGET, TRAIN[:, 3]], 1))
    assert_close(run(model, TEST)[0], model.predict(TEST))


@each(
    ensemble.HistGradientBoostingRegressor(max_iter=20),
    make_pipeline(impute.SimpleImputer(), linear_model.Ridge()),
)
def test_missing_values(model):
    model = fit(model, with_gaps(TRAIN), TARGET)
    assert_close(run(model, with_gaps(TEST))[0], model.predict(with_gaps(TEST)))


@each(
    preprocessing.RobustScaler(),
    preprocessing.MinMaxScaler(),
    preprocessing.Normalizer("l1"),
    preprocessing.Normalizer("l2"),
    preprocessing.Binarizer(),
    preprocessing.PolynomialFeatures(),
    preprocessing.KBinsDiscretizer(encode="onehot-dense"),
    compose.make_column_transformer(
        (preprocessing.StandardScaler(), [4, 1]), remainder="passthrough"
    ),
)
def test_transformers(model):
    model = fit(model, TRAIN)
    assert_close(run(model, TEST)[0], model.transform(TEST))


@each(preprocessing.OneHotEncoder(sparse_output=False), preprocessing.OrdinalEncoder())
def test_categories(model):
    x = LABELS["four"][:200].reshape(-1, 2).astype(object)
    model = fit(model, x)
    assert_close(
        run(model, x, initial_types=[("X", StringTensorType([None, 2]))])[0], model.transform(x)
    )


def test_dictionaries():
    model = fit(feature_extraction.DictVectorizer(sparse=False), [{"b": 1, "a": 2}, {"c": 3}])
    x = {"c": 0.5, "a": 4.0, "unseen": 1.0}
    types = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    assert_close(run(model, x, initial_types=types)[0], model.transform([x]))
