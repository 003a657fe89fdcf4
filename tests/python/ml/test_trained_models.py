"""Converted models agree with the library that trained them."""

import lightgbm
import numpy as np
import onnxmltools
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types
from sklearn import (
    compose,
    decomposition,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline
from support import load
from threadpoolctl import threadpool_limits

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(400, 6)).astype(np.float32)
TARGET = ROWS[:, 0] * ROWS[:, 1] + ROWS[:, 2] + 0.3 * RNG.normal(size=400)
GAPPY = np.where(RNG.random(ROWS.shape) < 0.15, np.nan, ROWS)
LABELS = {
    "two": np.where(TARGET > 0, 7, 3),
    "named": np.array(["low", "middle", "high", "top"])[np.digitize(TARGET, [-0.7, 0.2, 1])],
}
TRAINING, HELD_OUT = slice(200), slice(200, None)


@pytest.fixture(autouse=True, scope="module")
def one_training_thread():
    """OpenMP's barriers crawl on a busy machine."""
    with threadpool_limits(1):
        yield


def results(model, rows):
    """With optimization off and on; for all rows at once, and for the first alone."""
    for optimize in (False, True):
        session = load(model, optimize)
        for part in (slice(None), slice(1)):
            yield part, session.run(None, {session.get_inputs()[0].name: rows[part]})


def assert_classifies_alike(model, estimator, rows, atol=2e-5):
    labels = estimator.predict(rows)
    probabilities = estimator.predict_proba(rows) if hasattr(estimator, "predict_proba") else None
    for part, (label, scores) in results(model, rows):
        assert label.ravel().tolist() == labels[part].tolist()
        if isinstance(scores, list):
            assert list(scores[0]) == estimator.classes_.tolist()
            scores = [list(row.values()) for row in scores]
        if probabilities is not None:
            np.testing.assert_allclose(scores, probabilities[part], atol=atol)


def assert_gives(model, rows, expected, output=0):
    expected = expected.toarray() if hasattr(expected, "toarray") else expected
    for part, outputs in results(model, rows):
        np.testing.assert_allclose(outputs[output].reshape(expected[part].shape), expected[part], 1e-4, 2e-5)


def convert(estimator, **options):
    return skl2onnx.to_onnx(estimator, ROWS[:1], options=options or None)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        linear_model.SGDClassifier(loss="log_loss", alpha=0.1, random_state=0),
        linear_model.RidgeClassifier(),
        svm.LinearSVC(),
        svm.SVC(),
        *[svm.SVC(kernel=kernel, probability=True, random_state=0) for kernel in ("rbf", "poly", "linear")],
        svm.SVC(kernel="sigmoid", gamma=0.02),
        neighbors.KNeighborsClassifier(),
        naive_bayes.GaussianNB(),
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(10, random_state=0),
        ensemble.ExtraTreesClassifier(8, max_depth=5, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0),
        ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
    ],
    ids=repr,
)
def test_classifiers(estimator, labels):
    estimator.fit(ROWS[TRAINING], LABELS[labels][TRAINING])
    assert_classifies_alike(convert(estimator), estimator, ROWS[HELD_OUT])


@pytest.mark.parametrize("labels", LABELS)
def test_boosting_with_missing_values(labels):
    estimator = ensemble.HistGradientBoostingClassifier(max_iter=5).fit(
        GAPPY[TRAINING], LABELS[labels][TRAINING]
    )
    assert_classifies_alike(convert(estimator, zipmap=False), estimator, GAPPY[HELD_OUT])


@pytest.mark.parametrize("labels", LABELS)
def test_margins(labels):
    estimator = svm.SVC()
    margins = estimator.fit(ROWS[TRAINING], LABELS[labels][TRAINING]).decision_function(ROWS[HELD_OUT])
    expected = np.stack([margins, -margins], 1) if margins.ndim == 1 else margins
    assert_gives(convert(estimator, zipmap=False), ROWS[HELD_OUT], expected, output=1)


@pytest.mark.parametrize(
    ("estimator", "targets"),
    [
        (linear_model.LinearRegression(), 1),
        (linear_model.Ridge(), 6),
        (svm.SVR(), 1),
        (svm.NuSVR(kernel="poly", degree=2), 1),
        (svm.OneClassSVM(), 1),
        (neighbors.KNeighborsRegressor(), 1),
        (ensemble.RandomForestRegressor(5, random_state=0), 6),
        (ensemble.GradientBoostingRegressor(n_estimators=10), 1),
        (ensemble.IsolationForest(n_estimators=3, random_state=0), 1),
    ],
    ids=repr,
)
def test_regressors(estimator, targets):
    estimator.fit(ROWS[TRAINING], (TARGET if targets == 1 else ROWS * TARGET[:, None])[TRAINING])
    model = skl2onnx.to_onnx(estimator, ROWS[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    assert_gives(model, ROWS[HELD_OUT], estimator.predict(ROWS[HELD_OUT]))


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.RobustScaler(),
        preprocessing.MaxAbsScaler(),
        preprocessing.Normalizer("l1"),
        preprocessing.Normalizer("l2"),
        preprocessing.Binarizer(threshold=0.5),
        preprocessing.KBinsDiscretizer(4, encode="onehot-dense"),
        preprocessing.PolynomialFeatures(),
        decomposition.PCA(3),
    ],
    ids=repr,
)
def test_imputed_and_transformed(step):
    pipeline = make_pipeline(impute.SimpleImputer(), step).fit(GAPPY[TRAINING])
    assert_gives(convert(pipeline), GAPPY[HELD_OUT], pipeline.transform(GAPPY[HELD_OUT]))


def test_selected_columns():
    columns = compose.make_column_transformer((preprocessing.StandardScaler(), [4, 0]), ("passthrough", [2]))
    assert_gives(convert(columns.fit(ROWS)), ROWS, columns.transform(ROWS))


@pytest.mark.parametrize(
    "values",
    [np.array(["a", "b", "é", "new"], dtype=object), np.array([5, -1, 2**40, 9])],
    ids=["text", "integers"],
)
@pytest.mark.parametrize(
    "encoder",
    [
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
        preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    ],
    ids=["one hot", "ordinal"],
)
def test_categories(encoder, values):
    rows = values[np.random.default_rng(0).integers(0, 4, (30, 2))]
    encoder.fit(np.stack([values[:3], values[:3]], 1))
    kind = data_types.StringTensorType if values.dtype == object else data_types.Int64TensorType
    assert_gives(
        skl2onnx.convert_sklearn(encoder, initial_types=[("x", kind([None, 2]))]),
        rows,
        encoder.transform(rows),
    )


def test_text():
    texts = np.array(
        ["The cat sat on the mat", "Dogs chase the CAT", "Stocks fell, bonds rose", "Bonds and stocks fell"]
    )
    pipeline = make_pipeline(
        feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2)), linear_model.LogisticRegression()
    )
    pipeline.fit(texts, ["pets", "pets", "money", "money"])
    model = skl2onnx.convert_sklearn(pipeline, initial_types=[("x", data_types.StringTensorType([None]))])
    assert_classifies_alike(
        model, pipeline, np.array([*texts, "the cat sat; STOCKS FELL, the cat"], dtype=object)
    )


def test_dictionaries():
    vectorizer = feature_extraction.DictVectorizer().fit([{"a": 1.0, "b": 2.0}, {"c": 3.0}])
    kind = data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([1]))
    session = load(skl2onnx.convert_sklearn(vectorizer, initial_types=[("x", kind)]))
    row = {"c": 4.0, "a": 0.5, "unseen": 1.0}
    np.testing.assert_array_equal(session.run(None, {"x": row})[0], vectorizer.transform([row]).toarray())


def test_double_precision():
    rows = ROWS.astype(np.float64) + 1e-9
    estimator = ensemble.RandomForestRegressor(3, random_state=0).fit(rows[TRAINING], TARGET[TRAINING])
    assert_gives(skl2onnx.to_onnx(estimator, rows[:1]), rows[HELD_OUT], estimator.predict(rows[HELD_OUT]))


BOOSTED_TYPES = [("x", FloatTensorType([None, 6]))]
CATEGORICAL = np.column_stack([np.floor(np.abs(GAPPY[:, 2] + 4) * 3) * 7 % 23, GAPPY[:, [0, 1, 3, 4, 5]]])
LIGHTGBM = {
    "n_estimators": 15,
    "n_jobs": 1,
    "verbose": -1,
    "min_child_samples": 3,
    "min_data_per_group": 2,
    "cat_smooth": 1,
}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("categorical", [False, True])
def test_lightgbm_classifier(labels, categorical):
    rows = CATEGORICAL if categorical else GAPPY
    estimator = lightgbm.LGBMClassifier(**LIGHTGBM)
    estimator.fit(
        rows[TRAINING], LABELS[labels][TRAINING], categorical_feature=[0] if categorical else "auto"
    )
    assert_classifies_alike(
        onnxmltools.convert_lightgbm(estimator, initial_types=BOOSTED_TYPES), estimator, rows[HELD_OUT]
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_xgboost_classifier(classes):
    labels = np.digitize(TARGET, [0.2] if classes == 2 else [-0.7, 0.2, 1])
    estimator = xgboost.XGBClassifier(n_estimators=15, n_jobs=1).fit(GAPPY[TRAINING], labels[TRAINING])
    assert_classifies_alike(
        onnxmltools.convert_xgboost(estimator, initial_types=BOOSTED_TYPES), estimator, GAPPY[HELD_OUT]
    )


@pytest.mark.parametrize(
    ("estimator", "converter"),
    [
        (lightgbm.LGBMRegressor(**LIGHTGBM), onnxmltools.convert_lightgbm),
        (xgboost.XGBRegressor(n_estimators=15, n_jobs=1), onnxmltools.convert_xgboost),
    ],
    ids=["lightgbm", "xgboost"],
)
def test_boosted_regressors(estimator, converter):
    estimator.fit(GAPPY[TRAINING], TARGET[TRAINING])
    assert_gives(
        converter(estimator, initial_types=BOOSTED_TYPES), GAPPY[HELD_OUT], estimator.predict(GAPPY[HELD_OUT])
    )
