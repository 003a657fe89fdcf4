"""Tensors of every element type."""

import numpy as np
from onnx import TensorProto, helper

ELEMENT_TYPES = [code for code in TensorProto.DataType.values() if code != TensorProto.UNDEFINED]


def sample(code, shape=(3, 5)):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    steps = np.random.default_rng(code).integers(0, 4, shape)
    if code == TensorProto.STRING:
        return np.array(["", "a", "h\u00e9llo \U0001f600", "two words"], object)[steps]
    if dtype.kind == "c":
        return (steps + 1j * steps[::-1]).astype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1], dtype)[steps]
    unsigned = dtype.name.startswith(("uint", "float8_e8m0"))
    return np.array([1, 2, 1, 2] if unsigned else [0, 1, -1, -2], np.float32)[steps].astype(dtype)
