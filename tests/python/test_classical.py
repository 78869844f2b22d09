"""What the converters of scikit-learn and the boosting libraries write gives onnxruntime's answers."""

import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import opweave
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType as BoostedFloats
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import ensemble, linear_model, naive_bayes, neighbors, preprocessing, svm, tree
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from onnx import TensorProto, helper, numpy_helper

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 5)).astype(np.float32)
TARGET = X[:, 0] + X[:, 1] * X[:, 2] + RANDOM.normal(0, 0.3, 300)
LABELS = {"two": (TARGET > 0) * 5, "three": np.array(["low", "mid", "top"])[np.digitize(TARGET, [-0.5, 0.5])]}
UNSEEN = RANDOM.normal(size=(150, 5)).astype(np.float32)


def assert_same(ours: Any, theirs: Any) -> None:
    assert type(ours) is type(theirs)
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, dict):
        assert ours == pytest.approx(theirs, abs=2e-4)
    elif theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-4, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def check(model: Any, *inputs: Any) -> None:
    content = model.SerializeToString()
    ours, theirs = (engine.InferenceSession(content) for engine in (opweave, onnxruntime))
    for kind in "get_inputs", "get_outputs":
        assert [one.type for one in getattr(ours, kind)()] == [one.type for one in getattr(theirs, kind)()]
    again = opweave.InferenceSession(opweave.Graph.load(content).to_bytes())
    for x in inputs:
        feeds = {theirs.get_inputs()[0].name: x}
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))
    assert_same(again.run(None, feeds), theirs.run(None, feeds))


@pytest.mark.parametrize("classes", LABELS)
@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(11, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=9),
        ensemble.AdaBoostClassifier(n_estimators=4),
        linear_model.LogisticRegression(),
        linear_model.SGDClassifier(random_state=0),
        naive_bayes.GaussianNB(),
        neighbors.KNeighborsClassifier(1),
        svm.LinearSVC(),
        svm.SVC(),
        svm.SVC(kernel="poly", probability=True, random_state=0),
        svm.NuSVC(kernel="sigmoid"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore")
def test_classifiers(model: Any, classes: str) -> None:
    check(to_onnx(model.fit(X, LABELS[classes]), X[:1]), UNSEEN, UNSEEN[:1], UNSEEN[:9])


@pytest.mark.parametrize(
    "model",
    [
        ensemble.ExtraTreesRegressor(7, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=9),
        ensemble.IsolationForest(n_estimators=3, random_state=0),
        linear_model.Ridge(),
        svm.SVR(),
        svm.OneClassSVM(),
        preprocessing.StandardScaler(),
        preprocessing.Normalizer("l1"),
        preprocessing.Normalizer("max"),
        preprocessing.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"),
    ],
    ids=str,
)
def test_regressors_and_transformers(model: Any) -> None:
    check(to_onnx(model.fit(X, TARGET), X[:1], target_opset={"": 18, "ai.onnx.ml": 3}), UNSEEN, UNSEEN[:1])


def with_gaps(x: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(x.shape) < 0.1, np.nan, x).astype(np.float32)


def test_imputing() -> None:
    check(to_onnx(SimpleImputer().fit(with_gaps(X)), X[:1]), with_gaps(UNSEEN))


@pytest.mark.parametrize("target", [TARGET, TARGET > 0, np.digitize(TARGET, [-0.5, 0.5])], ids=["real", "two", "three"])
def test_boosting_with_missing_values_and_categories(target: np.ndarray) -> None:
    x, unseen, types = with_gaps(X), with_gaps(UNSEEN), [("x", BoostedFloats([None, 5]))]
    x[:, 0], unseen[:, 0] = np.abs(X[:, 0] * 3).round(), np.abs(UNSEEN[:, 0] * 3).round()
    kind = "Regressor" if target.dtype.kind == "f" else "Classifier"
    target = target.astype(float if kind == "Regressor" else int)
    light = getattr(lightgbm, f"LGBM{kind}")(n_estimators=8, verbose=-1, min_data_per_group=5, n_jobs=1)
    check(onnxmltools.convert_lightgbm(light.fit(x, target, categorical_feature=[0]), initial_types=types), unseen)
    extreme = getattr(xgboost, f"XGB{kind}")(n_estimators=8, n_jobs=1)
    check(onnxmltools.convert_xgboost(extreme.fit(x, target), initial_types=types), unseen)


TEXTS = np.array(["The cat sat", "a dog and THE cat", "dogs bark, cats don't", "é", "cat cat cat"], object)


@pytest.mark.parametrize("vectorizer", [CountVectorizer(), TfidfVectorizer(ngram_range=(1, 2))], ids=str)
def test_texts(vectorizer: Any) -> None:
    model = make_pipeline(vectorizer, linear_model.LogisticRegression()).fit(TEXTS, [0, 1, 1, 0, 0])
    options = {id(vectorizer): {"locale": "C.UTF-8"}}
    check(to_onnx(model, initial_types=[("x", StringTensorType([None]))], options=options), TEXTS, TEXTS[1:2])


def test_categories_hashes_and_dicts() -> None:
    names = np.array([["Oslo"], ["Rome"], ["Lima"]], object)
    strings = [("x", StringTensorType([None, 1]))]
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore").fit(names[:2])
    check(to_onnx(encoder, initial_types=strings), names)
    check(to_onnx(FeatureHasher(16, input_type="string", dtype=np.float32).fit(names), initial_types=strings), names)
    rows = [{"age": 3.0, "size": 1.5}, {"mass": 2.0}]
    types = [("x", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    check(to_onnx(DictVectorizer().fit(rows), initial_types=types), *rows, {"other": 1.0, "age": 2.0})


def one_node(op: str, x: Any, y: int, **attributes: Any) -> Any:
    node = helper.make_node(op, ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    graph = helper.make_graph(
        [node], "one", [helper.make_value_info("x", x)], [helper.make_tensor_value_info("y", y, None)]
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5 if op == "TreeEnsemble" else 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_casting_a_map(form: str) -> None:
    x = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model = one_node("CastMap", x, TensorProto.INT64, cast_to="TO_INT64", map_form=form, max_map=5).SerializeToString()
    feeds = {"x": {3: 1.5, 0: -2.0, 7: 9.0}}
    assert_same(*(engine.InferenceSession(model).run(None, feeds) for engine in (opweave, onnxruntime)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", range(7))
@pytest.mark.parametrize("nan_passes", [0, 1])
def test_every_mode_at_its_edges(dtype: Any, mode: int, nan_passes: int) -> None:
    split, members = dtype(0.1), np.array([0.1, -np.inf, 3, np.nan], dtype)
    x = np.array(
        [np.nextafter(split, -1, dtype=dtype), split, np.nextafter(split, 1, dtype=dtype), -np.inf, np.inf, 3, np.nan],
        dtype,
    )
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    branch = {"featureids": 0, "trueleafs": 1, "falseleafs": 1, "truenodeids": 1, "falsenodeids": 0}
    tensors: dict[str, np.ndarray] = {
        "nodes_modes": np.array([mode], np.uint8),
        "nodes_splits": np.array([split]),
        "leaf_weights": np.array([0, 1], dtype),
    }
    model = one_node(
        "TreeEnsemble",
        helper.make_tensor_type_proto(kind, [None, 1]),
        kind,
        n_targets=1,
        tree_roots=[0],
        leaf_targetids=[0, 0],
        nodes_missing_value_tracks_true=[nan_passes],
        membership_values=numpy_helper.from_array(members),
        **{f"nodes_{name}": [value] for name, value in branch.items()},
        **{name: numpy_helper.from_array(value) for name, value in tensors.items()},
    )
    passes = [x <= split, x < split, x >= split, x > split, x == split, x != split, np.isin(x, members)][mode]
    (got,) = opweave.InferenceSession(model.SerializeToString()).run(None, {"x": x[:, None]})
    assert got[:, 0].tolist() == (passes | np.isnan(x) & bool(nan_passes)).tolist()
