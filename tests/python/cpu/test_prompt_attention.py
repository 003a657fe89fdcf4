"""The kernel for many queries: masks that remove keys, long sequences, and heads that threads share."""

import numpy as np
import pytest
from harness import Net, floats, pick, sizes
from support import assert_same, node_model, run

LOWEST = np.finfo(np.float32).min


def attend(net, q, k, v, bias):
    scores = net("MatMul", net.input(q), net("Transpose", net.input(k), perm=[0, 1, 3, 2]))
    return net("MatMul", net("Softmax", net("Add", scores, net.input(bias))), net.input(v))


@pytest.mark.parametrize("seed", range(40))
def test_masked_keys(seed):
    net = Net(seed)
    rng = net.rng
    (batch, heads), (queries, keys), (depth, width) = (
        sizes(rng, 2, *ends) for ends in [(1, 3), (5, 300), (1, 40)]
    )
    shape = (pick(rng, 1, batch), pick(rng, 1, heads), pick(rng, 1, queries), keys)
    begins, ends = np.sort(rng.integers(0, keys + 1, (2, *shape[:2], 1, 1)), axis=0)
    kept = (np.arange(keys) >= begins * (seed % 2)) & (np.arange(keys) < ends)
    kept = kept & (rng.random(shape) < pick(rng, 1, 1, 0.9, 0.1))
    fill = pick(rng, -np.inf, LOWEST, -1e4, -20)
    if fill == -1e4:  # float32 would round the scores of a row that is masked altogether.
        kept[..., -1] |= ~kept.any(-1)
    bias = np.where(kept, floats(rng, *shape) * pick(rng, 0, 1), fill).astype(np.float32)
    q, k = floats(rng, batch, heads, queries, depth), floats(rng, batch, heads, keys, depth) / 2
    net.check(attend(net, q, k, floats(rng, batch, heads, keys, width), bias), kernel="Attention")


def masked_tail(seed, fill):
    net = Net(seed)
    q, k, v = (floats(net.rng, 1, 2, 70, 16) for _ in range(3))
    return net, q, k, v, np.where(np.arange(70) < 20, 0, fill).astype(np.float32)


def test_a_score_can_outweigh_a_finite_mask():
    net, q, k, v, bias = masked_tail(0, -1e4)
    q[..., 0], k[:, :, 50, 0] = 100, 200
    (y,) = net.check(attend(net, q, k, v, bias), rtol=1e-3, atol=1e-3)
    assert_same(y, np.broadcast_to(v[:, :, 50:51], y.shape))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", ["k", "v", "bias"])
def test_a_mask_does_not_hide_what_is_not_finite(operand, value):
    net, q, k, v, bias = masked_tail(1, -np.inf)
    {"k": k[0, 0, :, 3], "v": v[0, 0, :, 3], "bias": bias}[operand][50] = value
    (y,) = net.check(attend(net, q, k, v, bias))
    assert np.isnan(y).any()


@pytest.mark.parametrize("spread", [0, 1])
def test_a_long_sum_stays_accurate(spread):
    rng = np.random.default_rng(0)
    keys = 1 << 19
    q, k = floats(rng, 1, 1, 8, 4), floats(rng, 1, 1, keys, 4) * np.float32(spread)
    v = np.float32(0.7) + floats(rng, 1, 1, keys, 4) * np.float32(spread / 10)
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) / 2)
    assert_same(
        run(*node_model("Attention", [q, k, v]))[0],
        (weights @ v / weights.sum(-1, keepdims=True)).astype(np.float32),
        rtol=3e-6,
        atol=0,
    )


@pytest.mark.parametrize("threads", [2, 5, 16])
def test_threads_that_share_a_head_give_the_same_bits(threads):
    rng = np.random.default_rng(threads)
    q, k, v = (floats(rng, 1, 3, 400, 32) for _ in range(3))
    layer = node_model("Attention", [q, k, v], is_causal=1)
    assert_same(run(*layer, intra_op_num_threads=threads), run(*layer, intra_op_num_threads=1), 0, 0)


@pytest.mark.parametrize("seed", range(12))
def test_heads_that_share_keys_and_values(seed):
    net = Net(seed, opset=24)
    rng = net.rng
    (batch, groups, group), (queries, keys) = sizes(rng, 3, 1, 3), sizes(rng, 2, 5, 150)
    q = net.input(floats(rng, batch, groups * group, queries, 24))
    k, v = (net.input(floats(rng, batch, groups, keys, 24)) for _ in range(2))
    counts = net.input(rng.integers(1, keys + 1, batch))
    # Here only the keys are shared, and in the next only the values.
    own = floats(rng, batch, group, keys, 24)
    few = [floats(rng, batch, group, queries, 24) / 4, own[:1, :1].copy(), own, np.zeros(keys, np.float32)]
    outputs = attend(net, *few), attend(net, few[0], own, few[1], few[3])
    net.check(net("Attention", q, k, v, None, None, None, counts), *outputs, kernel="Attention")


@pytest.mark.parametrize("seed", range(40))
def test_heads_that_are_merged_into_one_matrix(seed):
    net = Net(seed, opset=24)
    rng = net.rng
    batch, groups, group = pick(rng, 1, 2), pick(rng, 1, 3, 4), pick(rng, 2, 3, 7, 50)
    (queries, past), (depth, width) = sizes(rng, 2, 11, 60), sizes(rng, 2, 1, 70)
    q = floats(rng, batch, queries, groups * group, depth)
    q = pick(rng, net("Transpose", net.input(q), perm=[0, 2, 1, 3]), net.input(q.swapaxes(1, 2).copy()))
    k, v, old_k, old_v = (
        net.input(floats(rng, batch, groups, count, size))
        for count in (queries, past)
        for size in (depth, width)
    )
    shape = (pick(rng, 1, batch), pick(rng, 1, 1, groups * group), pick(rng, 1, queries), past + queries)
    masks = rng.random(shape) < 0.8, floats(rng, *shape)
    mask = pick(rng, None, *map(net.input, masks))
    y, _, _ = net("Attention", q, k, v, mask, old_k, old_v, outputs=3, is_causal=seed % 2)
    net.check(y, kernel="Attention")


CHANGES = {
    "ordinary": lambda q, k: (q, k),
    "one sign": lambda q, k: (np.abs(q) + 1, np.abs(k) + 1),
    "unlike sizes": lambda q, k: (q * 1e6, k * 1e-6),
    "queries of mixed sizes": lambda q, k: (q * np.logspace(-30, 0, q.shape[2])[:, None], k),
    "a large depth that the queries ignore": lambda q, k: (
        q * (np.arange(q.shape[3]) > 1),
        k + 1e4 * (np.arange(q.shape[3]) <= 1),
    ),
    "zeros": lambda q, k: (q * 0, k),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("depth", [1, 7, 32, 65])
def test_the_weights_of_unmasked_attention_are_accurate(change, depth):
    """This is where scores may come from paired products."""
    rng = np.random.default_rng(depth)
    queries, keys = sizes(rng, 2, 140, 230)
    operands = CHANGES[change](floats(rng, 1, 2, queries, depth), floats(rng, 1, 2, keys, depth))
    q, k = (operand.astype(np.float32) for operand in operands)
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) / np.sqrt(depth)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    v = np.tile(np.eye(keys, dtype=np.float32), (1, 2, 1, 1))
    (actual,) = run(*node_model("Attention", [q, k, v]))
    # Plain float32 sums come near this too.
    bound = 2e-6 + 6e-7 * (np.abs(q) @ np.abs(k).swapaxes(2, 3)).max() / np.sqrt(depth)
    np.testing.assert_allclose(actual, weights / weights.sum(-1, keepdims=True), rtol=bound)


VALUES = {
    "usual": lambda v: v,
    "nearly constant": lambda v: v / 100 + v[..., :1, :],
    "columns of all sizes": lambda v: v * np.logspace(-25, 10, v.shape[3]),
    "columns of zeros": lambda v: v * (np.arange(v.shape[3]) % 3 > 0),
    "one huge key": lambda v: v * np.where(np.arange(v.shape[2]) == 1, 1e8, 1)[:, None],
}


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("seed", range(12))
def test_the_weighted_sums_of_unmasked_attention_are_accurate(seed, values):
    """Large heads may take them by paired products. Each query favours a run of like keys, but not key 1."""
    rng = np.random.default_rng(seed)
    queries, keys = pick(rng, 96, 105, 197), pick(rng, 40, 197, 256, 700, 2301, 4096, 4096, 9000)
    depth, width = pick(rng, 48, 64, 75), pick(rng, 48, 61, 64, 80)
    k = floats(rng, 1, 2, keys, depth).repeat(4, 2)[:, :, :keys]
    q = k[:, :, rng.integers(4, keys, queries)] * rng.choice(np.float32([0.01, 0.5, 1.5]), (queries, 1))
    q[..., 0], k[..., 0] = 1, 0
    k[:, :, 1, 0] = -400 if values == "one huge key" else 0
    v = VALUES[values](floats(rng, 1, 2, keys, width)).astype(np.float32)
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) / np.sqrt(depth)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    layer = node_model("Attention", [q, k, v])
    (actual,) = run(*layer)
    error = abs(actual - weights / weights.sum(-1, keepdims=True) @ v)
    assert (error <= 1e-5 * np.sqrt(np.mean(np.square(v[:, :, 2:], dtype=float), 2, keepdims=True))).all()
    np.testing.assert_array_equal(run(*layer, intra_op_num_threads=3)[0], actual)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("size", [16, 64])
def test_unmasked_attention_spreads_what_is_not_finite(size, operand, value):
    net = Net(0)
    operands = [floats(net.rng, 1, 2, 150, size) for _ in range(3)]
    operands[operand][0, 0, 5, 3] = value
    (y,) = net.check(net("Attention", *map(net.input, operands)), kernel="Attention")
    shows = np.isinf if (operand, value) == (2, np.inf) else np.isnan
    assert shows(y[0, 0]).any() and np.isfinite(y[0, 1]).all()
