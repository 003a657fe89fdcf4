"""Holds the reordered float32 sums to the bounds in docs/reference/precision.md, against float64."""

import numpy as np
import pytest
from harness import floats, pick
from support import load, node_model, run

import tercel

DEPTH, COLUMNS = 512, 192
IN_FLOAT16 = tercel.isa() in ("neondot", "neoni8mm")
PRODUCT_BOUND = {"default": 2e-6, "fast": 2e-3 if IN_FLOAT16 else 2e-4}
"""Of an element's error, over the norms of its row and its column once their depths are balanced."""
FIRST_LAYER_BOUND = {"default": 1e-6, "fast": PRODUCT_BOUND["fast"]}
"""Of an element's error, over the sum of magnitudes in its window times the size of the weights."""
WINOGRAD_BOUND = 3e-5
"""Of an element's error, over the largest sum of magnitudes that its own pixel has."""


def ordinary(rng, x, w):
    return x, w


def positive(rng, x, w):
    return np.abs(x) + 3, np.abs(w)


def rows_of_mixed_scale(rng, x, w):
    return x * 10.0 ** rng.uniform(-25, 25, (len(x), 1)), w


def columns_of_mixed_scale(rng, x, w):
    return x, w * 10.0 ** rng.uniform(-12, 12, w.shape[1])


def features_of_mixed_scale(rng, x, w):
    scales = 10.0 ** rng.uniform(-1.5, 1.5, len(w))
    return x * scales, w / scales[:, None]


def outliers(rng, x, w):
    x[:, 6:8] *= 1e4
    return x, w


def huge_feature_that_is_ignored(rng, x, w):
    x[:, 5], w[5] = 1e12, 0
    return x, w


def product(x, w, precision="default"):
    model, feeds = node_model("MatMul", [x, w], constants=[1])
    return run(model, feeds, precision=precision)[0]


@pytest.mark.parametrize("precision", PRODUCT_BOUND)
@pytest.mark.parametrize(
    "make",
    [
        ordinary,
        positive,
        rows_of_mixed_scale,
        columns_of_mixed_scale,
        features_of_mixed_scale,
        outliers,
        huge_feature_that_is_ignored,
    ],
)
def test_products_keep_their_bound(make, precision):
    rng = np.random.default_rng(1)
    x, w = (a.astype(np.float32) for a in make(rng, floats(rng, 50, DEPTH), floats(rng, DEPTH, COLUMNS)))
    actual = product(x, w, precision)
    x, w = x.astype(np.float64), w.astype(np.float64)
    balance = (np.abs(w) / np.abs(w).max(0)).max(1)
    norms = np.outer(
        np.linalg.norm(x * balance, axis=1),
        np.linalg.norm(w[balance > 0] / balance[balance > 0, None], axis=0),
    )
    assert (np.abs(actual - x @ w) / norms).max() < PRODUCT_BOUND[precision]


def test_huge_rows_with_small_weights_do_not_overflow():
    rng = np.random.default_rng(4)
    x, w = floats(rng, 30, DEPTH), floats(rng, DEPTH, COLUMNS) / 1000
    x[3] *= 5e37
    x[4, 7] = np.finfo(np.float32).min
    x[5] *= 1e-20
    actual = product(x, w)
    x, w = x.astype(np.float64), w.astype(np.float64)
    norms = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(w, axis=0))
    assert (np.abs(actual - x @ w) / norms).max() < PRODUCT_BOUND["default"]


def test_zeros_infinities_and_nan_stay_in_their_rows():
    rng = np.random.default_rng(2)
    x, w = floats(rng, 30, DEPTH), floats(rng, DEPTH, COLUMNS)
    w[:, 9] = 0
    clean = product(x, w)
    x[3], x[8, 5], x[9, 6], x[20, 100] = 0, np.inf, -np.inf, np.nan
    actual = product(x, w)
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj->ij", x, w)
    special = [3, 8, 9, 20]
    np.testing.assert_array_equal(actual[special], expected[special])
    np.testing.assert_array_equal(np.delete(actual, special, 0), np.delete(clean, special, 0))
    assert not clean[:, 9].any()
    spoiled = product(x, w, "fast")[[8, 9, 20]]
    # Arm's baseline has no 16-bit products.
    assert np.isnan(spoiled).all() or (tercel.isa() == "baseline" and not np.isfinite(spoiled).any())


@pytest.mark.parametrize("seed", range(40))
def test_fast_layers_of_any_size(seed):
    rng = np.random.default_rng(seed)
    columns, size = pick(rng, 20, 24, 37, 64, 83), pick(rng, 1, 3)
    channels = pick(rng, 31, 64, 70) if size == 3 else pick(rng, 65, 131, 256, 2101)
    x, w = (
        floats(rng, 1, channels, pick(rng, 1, 3, 8), pick(rng, 1, 5, 7)),
        floats(rng, columns, channels, size, size),
    )
    layer = node_model("Conv", [x, w, floats(rng, columns) * 10], constants=[1, 2], pads=[size // 2] * 4)
    actual, expected = run(*layer, precision="fast")[0], run(*layer, optimize=False)[0]
    assert np.linalg.norm(actual - expected) < (2e-3 if IN_FLOAT16 else 6e-4) * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", PRODUCT_BOUND)
def test_hand_made_weights_are_exact(precision):
    rng = np.random.default_rng(3)
    x = floats(rng, 20, DEPTH) * np.float32(10) ** rng.integers(-8, 8, DEPTH).astype(np.float32)
    chosen = rng.permutation(DEPTH)[:COLUMNS]
    np.testing.assert_array_equal(
        product(x, np.eye(DEPTH, dtype=np.float32)[:, chosen], precision), x[:, chosen]
    )
    alike = product(x, np.full((DEPTH, COLUMNS), 0.02, np.float32), precision)
    assert (alike == alike[:, :1]).all()


def in_float64(x, w, window):
    return run(*node_model("Conv", [x.astype(np.float64), w.astype(np.float64)], **window), optimize=False)[0]


def spikes(rng, x):
    x[0, :, 9, 9] *= 1e8
    x[0, 1, 20, 5] = 1e3
    x[0, 2, 2, 17] = 1e5


def lines_of_mixed_scale(rng, x):
    x *= 10.0 ** rng.uniform(-6, 6, (x.shape[2], 1))


def blank_areas(rng, x):
    x[:, :, 5:14] = 0
    x[:, :, :, 17:] = 0


def offset(rng, x):
    x += 100


def not_finite(rng, x):
    x[0, 1, 4, 4], x[0, 2, 11, 18], x[0, 0, 21, 0] = np.inf, -np.inf, np.nan


@pytest.mark.parametrize(
    ("channels", "stride", "size"), [(32, 1, 22), (256, 1, 22), (64, 2, 62), (192, 2, 36)]
)
@pytest.mark.parametrize("spoil", [None, spikes, lines_of_mixed_scale, blank_areas, offset, not_finite])
def test_winograd_keeps_its_bound(spoil, channels, stride, size):
    rng = np.random.default_rng(4)
    x, w = floats(rng, 1, channels, size, size), floats(rng, channels, channels, 3, 3)
    if spoil:
        spoil(rng, x)
    window = {"pads": [1] * 4, "strides": [stride] * 2}
    model, feeds = node_model("Conv", [x, w], constants=[1], **window)
    session = load(model)
    assert "winograd" in session.profile(feeds)[0]["kernel"]
    actual = session.run(None, feeds)[0]

    expected = in_float64(x, w, window)
    magnitudes = in_float64(np.abs(x), np.abs(w), window).max(1, keepdims=True)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    with np.errstate(invalid="ignore"):
        assert (np.abs(actual - expected) <= WINOGRAD_BOUND * magnitudes)[finite].all()
    if not spoil:
        assert np.linalg.norm(actual - expected) < 3e-6 * np.linalg.norm(expected)


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 2), (6, 2), (7, 2), (7, 4)])
@pytest.mark.parametrize("spoil", [None, spikes, lines_of_mixed_scale, blank_areas, offset, not_finite])
@pytest.mark.parametrize("precision", PRODUCT_BOUND)
def test_first_layers_keep_their_bound(precision, spoil, side, stride):
    rng = np.random.default_rng(5)
    x, w = floats(rng, 1, 3, 37, 70), floats(rng, 20, 3, side, side)
    if spoil:
        spoil(rng, x)
    window = {"pads": [side // 2] * 4, "strides": [stride] * 2}
    actual = run(*node_model("Conv", [x, w], constants=[1], **window), precision=precision)[0]
    expected = in_float64(x, w, window)
    sizes = in_float64(np.abs(x), np.full_like(w, 1), window)
    if precision == "fast":  # A line shares its scale.
        sizes = sizes.max(-1, keepdims=True) * np.linalg.norm(w.reshape(20, -1), axis=1)[:, None, None]
    else:
        sizes = sizes * np.abs(w).max()
    finite = np.isfinite(expected)
    assert not np.isfinite(actual[~finite]).any()
    if precision == "default":
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
    with np.errstate(invalid="ignore"):
        assert not (np.abs(actual - expected) > FIRST_LAYER_BOUND[precision] * sizes).any()
    assert np.isfinite(actual[finite]).all()
    if spoil in (None, offset):
        assert np.linalg.norm(actual - expected) < 3 * FIRST_LAYER_BOUND[precision] * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", PRODUCT_BOUND)
def test_a_first_layer_that_only_selects_is_exact(precision):
    x = floats(np.random.default_rng(6), 1, 2, 9, 20)
    w = np.eye(18, dtype=np.float32).reshape(18, 2, 3, 3)
    layer = node_model("Conv", [x, w], constants=[1])
    np.testing.assert_array_equal(run(*layer, precision=precision)[0], run(*layer, optimize=False)[0])


@pytest.mark.parametrize("odd_one", [None, "loud filter", "filter of the loud plane"])
def test_fast_first_layer_on_planes_of_mixed_scale(odd_one):
    rng = np.random.default_rng(7)
    scales = np.array([1, 1, 1] if odd_one == "loud filter" else [1e-3, 1, 1e4], np.float32)[:, None, None]
    x, w = floats(rng, 1, 3, 20, 50) * scales, floats(rng, 16, 3, 7, 7) / scales
    if odd_one:
        w[0, 2] *= 1e8
    window = {"strides": [2, 2]}
    actual = run(*node_model("Conv", [x, w], constants=[1], **window), precision="fast")[0]
    expected = in_float64(x, w, window)
    errors, sizes = (np.linalg.norm(y[0], axis=(1, 2)) for y in (actual - expected, expected))
    assert (errors < 3 * FIRST_LAYER_BOUND["fast"] * sizes).all()


@pytest.mark.parametrize("seed", range(24))
def test_fast_attention(seed):
    rng = np.random.default_rng(seed)
    queries, keys, size = pick(rng, 96, 131, 200), pick(rng, 3, 77, 128, 301, 2300), pick(rng, 31, 64, 80)
    q, k, v = (floats(rng, 2, 2, length, size) for length in (queries, keys, keys))
    mask = rng.random(pick(rng, (queries, keys), (2, 1, 1, keys))) < 0.8
    mask[0] = False
    layer = node_model("Attention", [q, k, v, mask][: 3 + seed % 2], is_causal=seed % 5 == 0)
    actual, expected = run(*layer, precision="fast")[0], run(*layer, optimize=False)[0]
    assert np.linalg.norm(actual - expected) < (3e-3 if IN_FLOAT16 else 6e-4) * np.linalg.norm(expected)
    assert not actual[expected == 0].any()
    np.testing.assert_array_equal(run(*layer, precision="fast", intra_op_num_threads=3)[0], actual)


@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_fast_attention_does_not_hide_what_is_not_finite(operand, value):
    inputs = [floats(np.random.default_rng(i), 1, 2, 130, 64) for i in range(3)]
    inputs[operand][0, 0, 5, 7] = value
    layer = node_model("Attention", inputs)
    actual, expected = run(*layer, precision="fast")[0], run(*layer, optimize=False)[0]
    assert not np.isfinite(actual[~np.isfinite(expected)]).any()
    assert np.isfinite(actual[0, 1]).all()


def test_fast_attention_ignores_the_size_of_masked_values():
    q, k, v = (floats(np.random.default_rng(i), 1, 2, 130, 64) for i in range(3))
    v[:, :, 100:] *= 1e6
    layer = node_model("Attention", [q, k, v, np.arange(130)[None] < 100])
    actual, expected = run(*layer, precision="fast")[0], run(*layer, optimize=False)[0]
    assert np.linalg.norm(actual - expected) < (3e-3 if IN_FLOAT16 else 6e-4) * np.linalg.norm(expected)


@pytest.mark.parametrize("queries", [1, 8, 130])
def test_attention_averages_values_whose_sum_would_overflow(queries):
    k, v = np.zeros((1, 1, 130, 64), np.float32), np.full((1, 1, 130, 8), 3e38, np.float32)
    (y,) = run(*node_model("Attention", [k[:, :, :queries], k, v]))
    np.testing.assert_allclose(y, v[:, :, :queries], rtol=1e-5)
