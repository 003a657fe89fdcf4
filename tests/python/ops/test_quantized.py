"""The standard quantized operators, where ONNX's own cases stop."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from support import check, node_model, run, run_reference

import tercel

rng = np.random.default_rng(0)


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def scales(*shape):
    return rng.uniform(0.01, 0.1, shape).astype(np.float32)


def check_exactly(op, inputs, **settings):
    model, feeds = node_model(op, inputs, **settings)
    with np.errstate(all="ignore"):
        return check(model, feeds, run_reference(model, feeds), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, ml_dtypes.int4, ml_dtypes.uint2])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("block_size", [None, 0, 4])
def test_every_granularity(dtype, axis, block_size):
    x = rng.standard_normal((5, 7, 1100)).astype(np.float32)
    shape = [] if block_size is None else [x.shape[axis]]
    if block_size:
        shape = list(x.shape)
        shape[axis] = -(-shape[axis] // block_size)
    parameters = [scales(*shape), codes(dtype, *shape)]
    settings = {"axis": axis, "block_size": block_size or 0, "symbolic": True}
    (y,) = check_exactly("QuantizeLinear", [x, *parameters], **settings)
    check_exactly("DequantizeLinear", [y, *parameters], **settings)


def test_ties_round_to_even_before_the_zero_point_and_extremes_saturate():
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -1e30, np.inf, -np.inf], np.float32)
    model, feeds = node_model("QuantizeLinear", [x, np.array(1, np.float32), np.array(3, np.int8)], opset=10)
    check(model, feeds, np.array([3, 5, 5, 3, 1, 127, -128, 127, -128], np.int8))


@pytest.mark.parametrize("x", [[], [0, 0], [1, 2, 3], [-4, -1], rng.standard_normal(99999)], ids=len)
def test_dynamic_quantization(x):
    x = np.array(x, np.float32)
    if x.size:
        check_exactly("DynamicQuantizeLinear", [x], outputs=3)
    else:
        check(
            *node_model("DynamicQuantizeLinear", [x], outputs=3),
            [x.astype(np.uint8), np.float32(1), np.uint8(0)],
        )


@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_products_with_a_zero_point_for_each_row_and_column(types):
    a, b = codes(types[0], 2, 3, 300), codes(types[1], 2, 300, 5)
    a_zero, b_zero = codes(types[0], 2, 3, 1), codes(types[1], 2, 1, 5)
    check_exactly("MatMulInteger", [a, b, a_zero, b_zero])
    output = [np.array(5, np.float32), codes(types[0])]
    check_exactly("QLinearMatMul", [a, scales(2, 3, 1), a_zero, b, scales(2, 1, 5), b_zero, *output])


def test_convolutions_with_a_zero_point_for_each_filter():
    x, w = codes(np.uint8, 2, 4, 6, 7), codes(np.int8, 6, 2, 3, 3)
    x_zero, w_zero = codes(np.uint8), codes(np.int8, 6)
    settings = {"group": 2, "pads": [1, 2, 0, 1], "strides": [2, 1]}
    centred = [x.astype(float) - x_zero, w.astype(float) - w_zero.reshape(6, 1, 1, 1)]
    (sums,) = run_reference(*node_model("Conv", centred, **settings))
    check(*node_model("ConvInteger", [x, w, x_zero, w_zero], **settings), sums.astype(np.int32))
    rest = [np.array(1, np.float32), codes(np.uint8), codes(np.int16, 6).astype(np.int32)]
    check_exactly("QLinearConv", [x, scales(), x_zero, w, scales(6), w_zero, *rest], **settings)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("QuantizeLinear", [scales(2, 3), scales(2)], "must be a scalar or have the shape"),
        ("DequantizeLinear", [codes(np.int8, 2, 3), scales(3), codes(np.int8, 2)], "must have one shape"),
        ("MatMulInteger", [codes(np.int8, 2, 3), codes(np.int8, 3, 4), codes(np.int8, 3)], "does not fit"),
    ],
)
def test_parameters_of_the_wrong_shape_are_refused(op, inputs, message):
    with pytest.raises(tercel.errors.TercelError, match=message):
        run(*node_model(op, inputs, symbolic=True))


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_every_gguf_format(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    check_exactly("DequantizePacked", [codes(np.uint8, 24 * size)], format=name, shape=[8, 3 * elements])


@pytest.mark.parametrize("storage", [2, 12])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    "packing", [{"bits": 3}, {"radix": 3, "group_size": 5}, {"radix": 7, "group_size": 22}]
)
def test_packing_round_trip(storage, axis, packing):
    x = rng.integers(0, packing.get("radix", 8), (3, 50, 7), np.uint8)
    (words,) = check_exactly("Pack", [x], axis=axis, output_type=storage, **packing)
    check(*node_model("Unpack", [words, np.array(x.shape[axis])], axis=axis, **packing), x)
