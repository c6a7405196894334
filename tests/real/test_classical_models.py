"""Models trained by scikit-learn, LightGBM and XGBoost, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest

import onnx_plaidml
from tests.support import assert_close

pytestmark = pytest.mark.slow
pd, skl2onnx, onnxmltools = map(pytest.importorskip, ("pandas", "skl2onnx", "onnxmltools"))
lightgbm, xgboost = map(pytest.importorskip, ("lightgbm", "xgboost"))

from onnxmltools.convert.common.data_types import FloatTensorType  # noqa: E402
from sklearn import (  # noqa: E402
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
from sklearn.feature_extraction import text  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((400, 6)).astype(np.float32)
X[:, 5] = RANDOM.integers(0, 7, len(X))
GAPPY = np.where(RANDOM.random(X.shape) < 0.1, np.float32("nan"), X)
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2] + (X[:, 5] % 3 == 0) * 2
TARGETS = {
    "numbers": SIGNAL,
    "two": (SIGNAL > 0.5).astype(int),
    "four": np.digitize(SIGNAL, [-0.5, 0.5, 1.5]),
    "names": np.array(["low", "mid", "high"])[np.digitize(SIGNAL, [0, 1.5])],
}
CLASSIFIERS = [
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(21, min_samples_leaf=3, random_state=0),
    ensemble.ExtraTreesClassifier(21, min_samples_leaf=3, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=20, random_state=0),
    ensemble.HistGradientBoostingClassifier(max_iter=20),
    ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
    svm.SVC(),
    svm.SVC(probability=True, random_state=0),
    make_pipeline(preprocessing.StandardScaler(), svm.NuSVC(nu=0.3, kernel="poly", coef0=1)),
    svm.LinearSVC(),
    neighbors.KNeighborsClassifier(weights="distance"),
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier("modified_huber", random_state=0),
    naive_bayes.GaussianNB(),
    neural_network.MLPClassifier([12], max_iter=30, random_state=0),
]
REGRESSORS = [
    ensemble.RandomForestRegressor(20, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=20, random_state=0),
    ensemble.HistGradientBoostingRegressor(max_iter=20),
    ensemble.IsolationForest(n_estimators=3, random_state=0),
    svm.SVR(),
    svm.OneClassSVM(),
    neighbors.KNeighborsRegressor(),
    neural_network.MLPRegressor(hidden_layer_sizes=[12], max_iter=30, random_state=0),
    make_pipeline(preprocessing.Normalizer(), decomposition.PCA(3), linear_model.Ridge()),
    make_pipeline(preprocessing.KBinsDiscretizer(encode="onehot-dense"), linear_model.Lasso(0.01)),
]
OPSETS = {"": 17, "ai.onnx.ml": 3}


def named(value):
    return value if isinstance(value, str) else type(value).__name__


def check(model, feeds):
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    ours = onnx_plaidml.InferenceSession(model)
    for rows in slice(300, None), slice(1), slice(5, 12):
        part = {k: x[rows] if isinstance(x, np.ndarray) else x for k, x in feeds.items()}
        for got, want in zip(ours.run(None, part), theirs.run(None, part), strict=True):
            if isinstance(want, list):
                assert [list(row) for row in got] == [list(row) for row in want]
                got, want = (np.float32([[*row.values()] for row in each]) for each in (got, want))
            assert_close(got, want, 1e-4)
    return ours


@pytest.mark.parametrize(
    "estimator, target",
    [(each, name) for each in CLASSIFIERS for name in ("two", "four", "names")]
    + [(each, "numbers") for each in REGRESSORS],
    ids=named,
)
def test_scikit_learn(estimator, target):
    takes_gaps = "Hist" in named(estimator) or "RandomForest" in named(estimator)
    x = GAPPY if takes_gaps else X
    estimator.fit(x[:300], TARGETS[target][:300])
    session = check(skl2onnx.to_onnx(estimator, x[:1], target_opset=OPSETS), {"X": x})
    models = [n for n in session._rep.placement() if n.operator.endswith(("ssifier", "ressor"))]
    assert {node.where for node in models} <= {"device"}


@pytest.mark.parametrize("target", ["four", "names"])
def test_margins_that_cancel_are_about_as_exact_as_onnxruntimes(target):
    """On unscaled features, onnxruntime itself is further from the truth than `check` allows."""
    estimator = svm.NuSVC(nu=0.3, kernel="poly", coef0=1).fit(X[:300], TARGETS[target][:300])
    options = {"zipmap": False}
    model = skl2onnx.to_onnx(estimator, X[:1], target_opset=OPSETS, options=options)
    model = model.SerializeToString()
    exact = estimator.decision_function(X[300:].astype(np.float64))
    ours, theirs = (
        abs(runtime.InferenceSession(model).run(None, {"X": X[300:]})[1] - exact).max()
        for runtime in (onnx_plaidml, onnxruntime)
    )
    assert ours < 3 * theirs < 0.01


@pytest.mark.parametrize("target", ["numbers", "two", "four"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosting_with_missing_values(library, target):
    kind, types = (
        "Regressor" if target == "numbers" else "Classifier",
        [("X", FloatTensorType([None, 6]))],
    )
    if library == "lightgbm":
        estimator = getattr(lightgbm, f"LGBM{kind}")(
            n_estimators=25, verbose=-1, min_data_per_group=5
        )
        estimator.fit(GAPPY[:300], TARGETS[target][:300], categorical_feature=[5])
    else:
        estimator = getattr(xgboost, f"XGB{kind}")(n_estimators=25)
        estimator.fit(GAPPY[:300], TARGETS[target][:300])
    convert = getattr(onnxmltools, f"convert_{library}")
    check(convert(estimator, initial_types=types), {"X": GAPPY})


def test_columns_of_several_types():
    colours = np.array(["red", "grün", "blue"], object)[X[:, 5].astype(int) % 3]
    table = pd.DataFrame({"size": GAPPY[:, 0], "count": X[:, 5].astype(np.int64)})
    table["colour"], table["shade"] = (
        pd.Series(colours, dtype=object),
        pd.Series(colours[::-1], dtype=object),
    )
    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["size"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["colour", "count"]),
        (preprocessing.OrdinalEncoder(), ["shade"]),
    )
    pipeline = make_pipeline(columns, ensemble.GradientBoostingClassifier(n_estimators=9))
    pipeline.fit(table, TARGETS["names"])
    feeds = {name: table[name].to_numpy()[:, None] for name in table}
    check(skl2onnx.to_onnx(pipeline, table[:1], target_opset=OPSETS), feeds)


@pytest.mark.parametrize("vectorizer", [text.TfidfVectorizer, text.CountVectorizer])
def test_text(vectorizer):
    words = ["The", "cat", "sat", "on", "a", "mat,", "dogs", "bark", "Loudly!", "42"]
    texts = np.array([" ".join(RANDOM.choice(words, n % 9 + 2)) for n in range(len(X))], object)
    pipeline = make_pipeline(vectorizer(ngram_range=(1, 2)), linear_model.LogisticRegression())
    pipeline.fit(texts, TARGETS["names"])
    types = [("X", skl2onnx.common.data_types.StringTensorType([None, 1]))]
    options = {vectorizer: {"locale": "C.UTF-8"}}
    check(skl2onnx.to_onnx(pipeline, initial_types=types, options=options), {"X": texts[:, None]})


def test_a_dict_of_features():
    rows = [{"a": float(x[0]), "bc"[int(x[5]) % 2]: float(x[1])} for x in X]
    pipeline = make_pipeline(feature_extraction.DictVectorizer(), linear_model.Ridge())
    kinds = skl2onnx.common.data_types
    types = [("X", kinds.DictionaryType(kinds.StringTensorType([1]), kinds.FloatTensorType([1])))]
    check(skl2onnx.to_onnx(pipeline.fit(rows, SIGNAL), initial_types=types), {"X": rows[0]})
