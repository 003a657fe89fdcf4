"""A model's outputs in float64, from ONNX's reference evaluator. They are cached beside it.

The operators here replace those that it runs too slowly, or rounds to float32. They cover only
the forms that the models of bench.accuracy use.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import scipy.special
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from bench import store
from bench.store import Array


def windows(x: Array, attributes: dict[str, Any], fill: float) -> Array:
    """[batch, channel, row, column, kernel row, kernel column]"""
    assert set(attributes["dilations"] or [1]) == {1} and not attributes.get("ceil_mode")
    top, left, bottom, right = attributes["pads"]
    rows, columns = attributes["strides"]
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(padded, attributes["kernel_shape"], (2, 3))
    return view[:, :, ::rows, ::columns]


class Conv(OpRun):
    def _run(self, x: Array, w: Array, bias: Any = 0.0, **attributes: Any) -> tuple[Array]:
        groups = attributes["group"]
        pairs = zip(np.split(windows(x, attributes, 0), groups, 1), np.split(w, groups), strict=True)
        y = np.concatenate([np.tensordot(a, b, ((1, 4, 5), (1, 2, 3))) for a, b in pairs], axis=3)
        return ((y + bias).transpose(0, 3, 1, 2),)


class MaxPool(OpRun):
    def _run(self, x: Array, **attributes: Any) -> tuple[Array]:
        return (windows(x, attributes, -np.inf).max(axis=(4, 5)),)


class Resize(OpRun):
    def _run(self, x: Array, _: Array, scales: Array, **attributes: Any) -> tuple[Array]:
        assert attributes["mode"] == "nearest" and list(scales) == [1, 1, 2, 2]
        return (x.repeat(2, axis=2).repeat(2, axis=3),)


class Erf(OpRun):
    def _run(self, x: Array) -> tuple[Array]:
        return (scipy.special.erf(x),)


def widen(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def evaluator(name: str) -> ReferenceEvaluator:
    model = onnx.load(store.model_path(name))
    tensors = list(model.graph.initializer)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                tensors.append(attribute.t)
            if node.op_type == "Cast" and attribute.i == onnx.TensorProto.FLOAT:
                attribute.i = onnx.TensorProto.DOUBLE
    for tensor in tensors:
        tensor.CopyFrom(numpy_helper.from_array(widen(numpy_helper.to_array(tensor)), tensor.name))
    return ReferenceEvaluator(model, new_ops=[Conv, MaxPool, Resize, Erf])


def first_outputs(name: str, cases: Sequence[str]) -> list[Array]:
    cache = store.MODELS / f"{name}.float64.npz"
    if not cache.exists() or cache.stat().st_mtime < store.inputs_path(name).stat().st_mtime:
        run: Any = evaluator(name).run
        outputs = {}
        for case in cases:
            feed = {key: widen(array) for key, array in store.load_inputs(name, case).items()}
            outputs[f"case_{case}"] = run(None, feed)[0]
        np.savez(cache, **outputs)
    with np.load(cache) as stored:
        return [stored[f"case_{case}"] for case in cases]
