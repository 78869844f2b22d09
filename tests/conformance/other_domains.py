#!/usr/bin/env python3
"""Writes small models of com.microsoft and ai.onnx.ml, which ONNX's cases hardly have, for damage.py and the fuzzers.

    other_domains.py FOLDER

Each has its inputs as a case of onnx_suite.py does, and no expected outputs.
"""

import sys
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer

import microsoft
import onnx
from microsoft_cases import GENERATORS, Draw
from onnx import numpy_helper

CASES_OF_EACH = 8


def classical() -> Iterator[tuple[onnx.ModelProto, np.ndarray]]:
    x = np.random.default_rng(0).normal(size=(24, 3)).astype(np.float32)
    numbers = np.digitize(x[:, 0] + x[:, 1], [-0.5, 0.5])
    classifiers: list[Any] = [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(3, max_depth=3, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=2, max_depth=2),
        linear_model.LogisticRegression(),
        svm.LinearSVC(),
        svm.SVC(),
        svm.SVC(kernel="poly", probability=True, random_state=0),
    ]
    for model in classifiers:
        for labels in numbers, numbers.clip(0, 1), np.array(["low", "mid", "top"])[numbers]:
            for has_map in False, True:
                options = None if has_map else {"zipmap": False} if hasattr(model, "predict_proba") else {}
                yield to_onnx(model.fit(x, labels), x[:1], options=options), x[:5]
    others: list[Any] = [
        ensemble.ExtraTreesRegressor(3, max_depth=3, random_state=0),
        linear_model.Ridge(),
        svm.SVR(),
        svm.OneClassSVM(),
        preprocessing.StandardScaler(),
        preprocessing.Normalizer(),
        SimpleImputer(),
    ]
    for model in others:
        yield to_onnx(model.fit(x, x[:, 2]), x[:1]), x[:5]
    texts = np.array([["the cat sat"], ["a dog and a cat"], ["é"]], object)
    strings = [("x", StringTensorType([None, 1]))]
    for model, examples in [
        (preprocessing.OneHotEncoder(), texts),
        (preprocessing.OrdinalEncoder(), texts),
        (FeatureHasher(8, input_type="string", dtype=np.float32), texts),
        (TfidfVectorizer(ngram_range=(1, 2)), texts[:, 0]),
    ]:
        yield to_onnx(model.fit(examples), initial_types=strings), texts


def write_inputs(folder: Path, inputs: list[np.ndarray]) -> None:
    for number, array in enumerate(inputs):
        onnx.save_tensor(numpy_helper.from_array(array), folder / "test_data_set_0" / f"input_{number}.pb")


def make_folder(name: str) -> Path:
    folder = Path(sys.argv[1]) / name
    (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    return folder


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    for name, generator in GENERATORS.items():
        for number in range(CASES_OF_EACH):
            folder = make_folder(f"{name}_{number}")
            case = generator(Draw([zlib.crc32(name.encode()), number]))
            write_inputs(folder, list(microsoft.write(case, folder, has_weights=number % 2 == 0).values()))
    for number, (model, x) in enumerate(classical()):
        folder = make_folder(f"classical_{number}")
        onnx.save(model, folder / "model.onnx")
        write_inputs(folder, [x])


if __name__ == "__main__":
    main()
