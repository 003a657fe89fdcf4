"""ONNX Runtime's fused and quantized operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, check, load, node_model, run, run_ort

import tercel

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def codes(*shape, dtype=np.uint8):
    # Products of small codes cannot saturate in ONNX Runtime's AVX2 kernels.
    return rng.integers(*((0, 120) if dtype == np.uint8 else (-60, 60)), shape).astype(dtype)


def indices(limit, *shape):
    return rng.integers(0, limit, shape).astype(np.int32)


def scale(value=0.02):
    return np.array(value, np.float32)


def parameters(dtype=np.uint8, step=0.02):
    return [scale(step), codes(dtype=dtype)]


def quantized(*shape, dtype=np.uint8):
    return [codes(*shape, dtype=dtype), *parameters(dtype, rng.uniform(0.01, 0.03))]


def model_of(op, inputs, **settings):
    return node_model(op, inputs, domain="com.microsoft", opset=21, **settings)


def case(op, inputs, **settings):
    return pytest.param(op, inputs, settings, id=op)


IDS = [indices(9, 2, 5), indices(2, 2, 5)]
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]], np.int32)
TABLES = [(9, 8), (7, 8), (2, 8), (8,), (8,)]
FLOAT_CASES = [
    case("Gelu", [floats(3, 4)]),
    case("BiasGelu", [floats(3, 4), floats(4)]),
    case("FastGelu", [floats(3, 4), floats(4)]),
    case("QuickGelu", [floats(3, 4)]),
    case("QuickGelu", [floats(3, 4)], alpha=1.0),
    case(
        "SkipLayerNormalization", [floats(2, 3, 8), floats(3, 8), floats(8), floats(8), floats(8)], outputs=4
    ),
    case(
        "SkipSimplifiedLayerNormalization",
        [floats(2, 3, 8), floats(2, 3, 8), floats(8)],
        outputs=4,
        epsilon=0.1,
    ),
    case(
        "EmbedLayerNormalization",
        [*IDS, *(floats(*shape) for shape in TABLES), MASK],
        outputs=3,
        constants=range(2, 7),
    ),
    case(
        "EmbedLayerNormalization",
        [*IDS, *(floats(*shape) for shape in TABLES), None, indices(7, 1, 5)],
        outputs=2,
        constants=range(2, 7),
    ),
    case(
        "QEmbedLayerNormalization",
        [*IDS, *(codes(*shape) for shape in TABLES), MASK, *[scale()] * 5, *(codes() for _ in TABLES)],
        outputs=2,
        constants=range(2, 7),
    ),
    case("FusedMatMul", [floats(2, 4, 3), floats(5, 4)], transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", [floats(3, 2, 4), floats(5, 2, 4)], transBatchA=1, transBatchB=1, transB=1),
    case(
        "FusedConv",
        [floats(1, 2, 5, 5), floats(3, 2, 3, 3), floats(3), floats(1, 3, 3, 3)],
        activation="Relu",
    ),
    case(
        "FusedConv",
        [floats(1, 2, 5, 5), floats(3, 2, 3, 3)],
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    case(
        "FusedConv",
        [floats(1, 2, 5, 5), floats(3, 2, 1, 1)],
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
    case(
        "FusedGemm",
        [floats(3, 4), floats(4, 5), floats(5)],
        alpha=2.0,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    case("DequantizeLinear", quantized(3, 4)),
    case("QuantizeLinear", [floats(3, 4), *parameters(np.int8)]),
    case(
        "QGemm",
        [*quantized(4, 3), *quantized(5, 4, dtype=np.int8), indices(99, 5)],
        transA=1,
        transB=1,
        alpha=2.0,
    ),
    case(
        "DynamicQuantizeMatMul",
        [floats(2, 3, 8), codes(8, 5, dtype=np.int8), abs(floats(5)), None, floats(5)],
    ),
    case(
        "MatMulIntegerToFloat",
        [codes(3, 8), codes(8, 5), scale(), abs(floats(5)), codes(), codes(5), floats(5)],
    ),
    *(
        case(
            "MatMulBnb4",
            [floats(2, 3, 24), rng.integers(0, 256, 60, np.uint8), floats(8)],
            K=24,
            N=5,
            block_size=16,
            quant_type=kind,
        )
        for kind in (0, 1)
    ),
]
QUANTIZED_CASES = [
    case("QLinearAdd", [*quantized(3, 40), *quantized(40), *parameters()]),
    case(
        "QLinearMul",
        [*quantized(3, 40, dtype=np.int8), *quantized(3, 1, dtype=np.int8), *parameters(np.int8)],
    ),
    case("QLinearSigmoid", [*quantized(3, 40), *parameters(step=0.005)]),
    case("QLinearLeakyRelu", [*quantized(3, 40), *parameters()], alpha=0.3),
    case("QLinearConcat", [*parameters(), *quantized(2, 3), *quantized(2, 5)], axis=1),
    case(
        "QLinearAveragePool", [*quantized(1, 2, 5, 5), *parameters()], kernel_shape=[3, 3], pads=[1, 1, 1, 1]
    ),
    case("QLinearAveragePool", [*quantized(1, 5, 6, 2), *parameters()], kernel_shape=[2, 3], channels_last=1),
    case("QLinearGlobalAveragePool", [*quantized(2, 3, 4, 5), *parameters()], channels_last=1),
    case(
        "QLinearSoftmax",
        [*quantized(2, 3, 4), scale(1 / 256), np.array(0, np.uint8)],
        axis=1,
        softmax_opset=13,
    ),
    case(
        "QLinearSoftmax",
        [*quantized(2, 3, 4), scale(1 / 256), np.array(0, np.uint8)],
        axis=1,
        softmax_opset=11,
    ),
    case("QLinearWhere", [floats(3, 4) > 0, *quantized(3, 4), *quantized(4), *parameters()]),
    case("QGemm", [*quantized(3, 4), *quantized(4, 5), None, *parameters()]),
]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("op", "inputs", "settings"), FLOAT_CASES)
def test_float_results(op, inputs, settings, symbolic):
    model, feeds = model_of(op, inputs, symbolic=symbolic, **settings)
    check(model, feeds, run_ort(model, feeds))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("op", "inputs", "settings"), QUANTIZED_CASES)
def test_quantized_results_are_within_one_step(op, inputs, settings, optimize):
    model, feeds = model_of(op, inputs, **settings)
    for attribute in model.graph.node[0].attribute:
        attribute.name = attribute.name.removeprefix("softmax_")  # node_model() has an `opset` of its own.
    (actual,), (expected,) = run(model, feeds, optimize), run_ort(model, feeds)
    assert actual.dtype == expected.dtype
    assert_same(actual.astype(float), expected.astype(float), rtol=0, atol=1)
    assert (actual == expected).mean() > 0.8


@pytest.mark.parametrize("per_channel", [(), (16,)])
def test_dynamic_lstm_is_the_lstm_of_its_weights(per_channel):
    x, weights = floats(5, 2, 3), [codes(2, size, 16, dtype=np.int8) for size in (3, 4)]
    scales = [abs(floats(2, *per_channel)) / 100 for _ in weights]
    zero = np.zeros((2, *per_channel), np.int8)
    settings = {"hidden_size": 4, "direction": "bidirectional", "outputs": 3}
    plain = [(w * s.reshape(2, 1, -1)).transpose(0, 2, 1) for w, s in zip(weights, scales, strict=True)]
    model, feeds = model_of(
        "DynamicQuantizeLSTM", [x, *weights, *[None] * 5, scales[0], zero, scales[1], zero], **settings
    )
    outputs = check(model, feeds, run_ort(*node_model("LSTM", [x, *plain], opset=21, **settings)))
    assert_same(outputs, run_ort(model, feeds), atol=0.02)  # It also rounds the activations to 8 bits.


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize("grouped", [False, True])
def test_matmul_nbits(bits, zero_points, grouped):
    depth, columns, blocks = 80, 7, 3
    weights, zeros = rng.integers(0, 2**bits, (columns, 96)), rng.integers(0, 2**bits, (columns, 4))

    def pack(values):
        return (values.reshape(columns, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)

    zeros = np.full_like(zeros, 2 ** (bits - 1)) if zero_points is None else zeros
    given = {
        "packed": pack(zeros)[:, : -(-blocks * bits // 8)],
        "float": zeros[:, :blocks].astype(np.float32),
    }
    a, scales, bias = floats(2, 3, depth), floats(columns, blocks) / 2**bits, floats(columns)
    groups = indices(blocks, depth) if grouped else np.arange(depth) // 32
    expected = a @ ((weights[:, :depth] - zeros[:, groups]) * scales[:, groups]).T + bias
    inputs = [
        a,
        pack(weights).reshape(columns, blocks, -1),
        scales,
        given.get(zero_points),
        groups if grouped else None,
        bias,
    ]
    model, feeds = model_of(
        "MatMulNBits", inputs, constants=range(1, 6), K=depth, N=columns, bits=bits, block_size=32
    )
    check(model, feeds, expected.astype(np.float32))


def test_matmul_nbits_refuses_what_does_not_fit():
    good = [floats(1, 32), codes(4, 1, 16), floats(4), None, indices(1, 32)]
    for slot, bad, message in [
        (0, floats(1, 31), "32 features"),
        (1, codes(3, 1, 16), "64 elements"),
        (2, floats(3), "4 elements"),
        (3, codes(3), "4 elements"),
        (4, indices(1, 31), "a group for each"),
        (4, indices(1, 32) + 1, "g_idx holds 1"),
    ]:
        with pytest.raises(tercel.errors.TercelError, match=message):
            run(*model_of("MatMulNBits", [*good[:slot], bad, *good[slot + 1 :]], K=32, N=4, block_size=32))


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "gather_axis", "quantize_axis"),
    [
        (np.uint8, 2, 0, 2),
        (np.uint8, 4, 0, 2),
        (np.uint8, 8, 0, 2),
        (ml_dtypes.int4, 4, 0, 1),
        (ml_dtypes.uint4, 4, 2, 2),
        (ml_dtypes.int4, 4, 1, 0),
    ],
)
def test_gather_block_quantized(dtype, bits, gather_axis, quantize_axis, has_zero_points):
    shape, packing = [5, 20, 48], 8 // bits if dtype == np.uint8 else 1
    data = rng.integers(0, 256, (5, 20, 48 // packing)).astype(dtype)
    shape[quantize_axis] = -(-shape[quantize_axis] // 16)
    zeros = (
        rng.integers(0, 256, (*shape[:2], -(-shape[2] // packing))).astype(dtype) if has_zero_points else None
    )
    model, feeds = model_of(
        "GatherBlockQuantized",
        [data, np.array([[4, -1], [0, 2]]), floats(*shape), zeros],
        constants=[0, 2, 3],
        bits=bits,
        block_size=16,
        gather_axis=gather_axis,
        quantize_axis=quantize_axis,
    )
    check(model, feeds, run_ort(model, feeds))


def test_a_vendors_binary_is_refused():
    with pytest.raises(tercel.errors.TercelError, match="compiled for one vendor's device"):
        load(model_of("EPContext", [floats(1)])[0])
