"""The cache of exported models: NAME.onnx, with its inputs beside it as NAME[.CASE].inputs.npz."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]

ROOT = Path(__file__).resolve().parent.parent
MODELS = ROOT / ".cache" / "models"


def model_path(name: str) -> Path:
    return MODELS / f"{name}.onnx"


def inputs_path(name: str, case: str = "") -> Path:
    return MODELS / ".".join(filter(None, (name, case, "inputs.npz")))


def is_exported(name: str) -> bool:
    """The benchmark's inputs are written last, so they mark a finished export."""
    return inputs_path(name).exists()


def load_inputs(name: str, case: str = "") -> Feed:
    with np.load(inputs_path(name, case)) as arrays:
        return dict(arrays)


def save_inputs(name: str, feed: Feed, case: str = "") -> None:
    np.savez(inputs_path(name, case), allow_pickle=False, **feed)


def cases(name: str) -> list[str]:
    """The model's stored inputs: the benchmark's (""), then those of other shapes or content."""
    return ["", *sorted(path.name.split(".")[1] for path in MODELS.glob(f"{name}.*.inputs.npz"))]
