"""The GEMM driver: long sums, the choice of weight format, and results that no number of threads changes."""

import os

import numpy as np
import pytest
from harness import floats, kernels_of, pick
from support import node_model, run

import tercel

LONG = 2**18
LONG_SUM_BOUND = {"flat": 3e-5, "positive": 1e-6}
"""Of the relative error: about twice ONNX Runtime's. One running sum has 2e-3 on flat input."""


def matmul(rows, columns, constant, w_dtype=np.float32):
    def make(values):
        x, w = values(rows, LONG), values(LONG, columns).astype(w_dtype).astype(np.float32)
        layer = node_model("MatMul", [x, w], constants=[1] * constant)
        return layer, x.astype(np.float64) @ w

    return make


def conv(channels, filters, kernel, size, **window):
    def make(values):
        x, w = values(1, channels, *size), values(filters, channels, *kernel)
        exact = node_model("Conv", [x.astype(np.float64), w.astype(np.float64)], **window)
        return node_model("Conv", [x, w], constants=[1], **window), run(*exact, optimize=False)[0]

    return make


def blocks(rows):
    def make(values):
        x, scales = values(rows, LONG), values(5, LONG // 32)
        codes = np.full((5, LONG // 32, 16), 0x99, np.uint8)  # Each weight is its scale.
        settings = {"domain": "com.microsoft", "K": LONG, "N": 5, "bits": 4, "block_size": 32}
        layer = node_model("MatMulNBits", [x, codes, scales], constants=[1, 2], **settings)
        return layer, x.astype(np.float64) @ scales.repeat(32, 1).T

    return make


LONG_SUMS = {
    "weights": matmul(20, 20, True),
    "weights for one row": matmul(1, 20, True),
    "float16 weights": matmul(1, 20, True, np.float16),
    "two inputs": matmul(20, 20, False),
    "two inputs, few rows": matmul(2, 65, False),
    "two inputs, few columns": matmul(20, 2, False),
    "stencil": conv(1000, 5, (13, 13), (14, 15), pads=[0, 1, 0, 0]),
    "planar stencil": conv(3, 5, (200, 200), (202, 202)),
    "winograd": conv(LONG // 8, 16, (3, 3), (6, 6)),
    "blocks": blocks(2),
    "decoded blocks": blocks(13),
}


@pytest.mark.parametrize("kind", LONG_SUM_BOUND)
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_round_little(name, kind):
    rng = np.random.default_rng(0)

    def values(*shape):
        return np.full(shape, 0.1, np.float32) if kind == "flat" else rng.random(shape, np.float32)

    layer, expected = LONG_SUMS[name](values)
    error = np.linalg.norm(run(*layer)[0] - expected) / np.linalg.norm(expected)
    assert error < LONG_SUM_BOUND[kind]


@pytest.mark.skipif("adders" not in os.environ.get("TERCEL_MACHINE", ""), reason="the CPU decides")
def test_paired_products_run_where_adders_are_spare():
    rng = np.random.default_rng(1)
    x, w = floats(rng, 30, 512), floats(rng, 512, 384)
    is_paired = tercel.isa().startswith("avx") and "adders=1" in os.environ["TERCEL_MACHINE"]
    layer = node_model("MatMul", [x, w], constants=[1])
    assert kernels_of(*layer) == ["MatMul paired" if is_paired else "MatMul"]
    # Plain sums give the same bits whether or not the weights are constant.
    assert np.array_equal(run(*layer)[0], run(*node_model("MatMul", [x, w]))[0]) != is_paired


@pytest.mark.parametrize("seed", range(24))
def test_results_do_not_depend_on_threads(seed):
    """Many threads split the columns of a few rows, which they then prepare together."""
    rng = np.random.default_rng(seed)
    batch, side, kernel = pick(rng, 1, 1, 3), pick(rng, 3, 7, 12), pick(rng, 1, 1, 2)
    channels, filters = pick(rng, 70, 301, 1100), pick(rng, 40, 200, 530)
    x, w = floats(rng, batch, channels, side, side), floats(rng, filters, channels, kernel, kernel)
    window = {"constants": [1], "pads": [kernel - 1, 0, 0, 0]}
    if seed % 3 == 0:
        x, w = (np.clip(a * 30 + 128, 0, 255).astype(np.uint8) for a in (x, w))
    else:
        x[0, 0, 1, 1] = np.inf
    layer = node_model("ConvInteger" if seed % 3 == 0 else "Conv", [x, w], **window)
    precision = "fast" if seed % 3 == 2 else "default"
    first, *others = (run(*layer, precision=precision, intra_op_num_threads=n)[0] for n in (1, 2, 5, 16, 64))
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("few", [1, 2])
def test_few_rows_give_the_bits_that_they_give_in_a_batch(few, seed):
    """Alone, they take several panels at once."""
    rng = np.random.default_rng(seed)
    depth, columns = pick(rng, 1, 9, 24, 300), pick(rng, 32, 60, 64, 136, 253, 384, 1600)
    x, w, bias = floats(rng, 9, depth), floats(rng, depth, columns), floats(rng, columns)
    alone, together = (
        run(*node_model("Gemm", [rows, w, bias], constants=[1, 2]))[0] for rows in (x[:few], x)
    )
    np.testing.assert_array_equal(alone, together[:few])
    np.testing.assert_allclose(alone, x[:few].astype(np.float64) @ w + bias, atol=1e-4)


ACTIVATIONS = {
    "after a Relu": lambda rng, shape: np.maximum(rng.standard_t(3, shape) * 20, 0),
    "about a zero point": lambda rng, shape: rng.standard_t(3, shape) * 15 + rng.integers(60, 250),
    "uniform": lambda rng, shape: rng.integers(0, 256, shape),
    "extremes": lambda rng, shape: 255 * (rng.random(shape) < rng.random((shape[0], 1))),
    # Later rows need shorter sums, and the first depths fill each sum to its limit.
    "growing": lambda rng, shape: np.where(
        np.arange(shape[1]) < 128, 255, rng.exponential(np.linspace(1, 40, shape[0])[:, None], shape)
    ),
}


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_int8_products_are_exact_for_any_activations(kind, seed):
    """Without VNNI they are clipped to what 16-bit sums can hold, and the excess is added apart, or split."""
    rng = np.random.default_rng(seed)
    rows, depth, columns = pick(rng, 1, 2, 3, 7, 53), pick(rng, 300, 333, 4500), pick(rng, 260, 500)
    x = np.clip(ACTIVATIONS[kind](rng, (rows, depth)), 0, 255).astype(np.uint8)
    spread = pick(rng, 3, 15, 30, 1000)
    w = np.clip(floats(rng, depth, columns) * spread, -128, 127).astype(np.int8)
    w[16:64, -1], w[80:128, 0] = 127, -128
    zeros = rng.integers(-5, 5, columns, np.int8) * np.int8(seed % 2)
    layer = node_model("MatMulInteger", [x, w, np.array(9, np.uint8), zeros], constants=[1, 2, 3])
    np.testing.assert_array_equal(run(*layer)[0], (x.astype(np.int32) - 9) @ (w.astype(np.int32) - zeros))
    # Under emulation, tercel.isa() is the runner's, but the kernels' names are still this build's.
    is_clipped = tercel._tercel.isa() in ("avx2", "avx512")
    assert ("clipped" in kernels_of(*layer)[-1]) == is_clipped
