"""Tree ensembles trained on synthetic rows. Each is also pickled, to time its own `predict`."""

import pickle
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxmltools
import skl2onnx
from lightgbm import LGBMClassifier
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from bench.export import Cases, Recipe

FEATURES = 50
TRAINING_ROWS = 20_000
TIMED_ROWS = 10_000


def convert(estimator: Any) -> Any:
    """Without ZipMap, so that the trees are timed and not the making of dictionaries."""
    types = [("rows", FloatTensorType([None, FEATURES]))]
    if isinstance(estimator, LGBMClassifier):
        return onnxmltools.convert_lightgbm(estimator, initial_types=types, zipmap=False)
    if isinstance(estimator, XGBClassifier):
        return onnxmltools.convert_xgboost(estimator, initial_types=types)
    sample = np.zeros((1, FEATURES), np.float32)
    return skl2onnx.to_onnx(estimator, sample, options={"zipmap": False})


def ensemble(estimator: Any, path: Path) -> Cases:
    rows, labels = make_classification(
        TRAINING_ROWS + TIMED_ROWS, FEATURES, n_informative=30, flip_y=0.05, random_state=0
    )
    rows = rows.astype(np.float32)
    estimator.fit(rows[:TRAINING_ROWS], labels[:TRAINING_ROWS])
    model = convert(estimator)
    onnx.save(model, path)
    path.with_suffix(".pickle").write_bytes(pickle.dumps(estimator))
    name = model.graph.input[0].name
    return {"": {name: rows[TRAINING_ROWS:]}, "row": {name: rows[-1:]}}


RECIPES: dict[str, Recipe] = {
    # Boosting runs on one thread: OpenMP's barriers crawl on a busy machine.
    "lightgbm": partial(ensemble, LGBMClassifier(n_estimators=500, n_jobs=1, verbose=-1)),
    "xgboost": partial(ensemble, XGBClassifier(n_estimators=300, max_depth=8, n_jobs=1, learning_rate=0.1)),
    "random_forest": partial(ensemble, RandomForestClassifier(100, max_depth=14, n_jobs=-1, random_state=0)),
}
