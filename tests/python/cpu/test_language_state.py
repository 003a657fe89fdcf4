"""The CPU's kernels for experts, recurrent states and narrow caches, against the reference path."""

import numpy as np
import pytest
from harness import Net, floats, kernels_of, pick
from support import assert_same, check, load, node_model, run, run_ort

import tercel

MS = "com.microsoft"


def int32(*values):
    return np.array(values, np.int32)


def check_in_place(model, feeds, states, kernel, **tolerances):
    """Also with one buffer for each input and output that `states` pairs, and on other numbers of threads."""
    expected = check(model, feeds, **tolerances)
    assert kernel in [name.removesuffix(" after a copy") for name in kernels_of(model, feeds)]
    for threads in (1, 3, 16):
        session = load(model, intra_op_num_threads=threads)
        binding = session.io_binding()
        arrays = {name: array.copy() for name, array in feeds.items()}
        values = {name: tercel.OrtValue.ortvalue_from_numpy(array) for name, array in arrays.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        first, *presents = (output.name for output in session.get_outputs())
        binding.bind_output(first)
        for past, present in zip(states, presents, strict=True):
            binding.bind_ortvalue_output(present, values[past])
        session.run_with_iobinding(binding)
        assert_same([binding.get_outputs()[0].numpy(), *(arrays[past] for past in states)], expected, 0, 0)


@pytest.mark.parametrize("seed", range(16))
def test_experts(seed):
    rng = np.random.default_rng(seed)
    tokens, experts, hidden, inner = pick(rng, 1, 2, 40, 300), pick(rng, 4, 20), pick(rng, 48, 160), 80
    bits, block_size = pick(rng, 2, 4, 8), pick(rng, 0, 16)

    def layer(depth, columns):
        scales = floats(rng, experts, columns, *([depth // 16] if block_size else [])) / 2**bits / 4
        codes = rng.integers(0, 256, (experts, columns, depth * bits // 8), np.uint8)
        return [codes, scales, pick(rng, None, floats(rng, experts, columns))]

    inputs = [
        floats(rng, tokens, hidden),
        floats(rng, tokens, experts),
        *layer(hidden, 2 * inner),
        *layer(inner, hidden),
    ]
    settings = {"k": 3, "expert_weight_bits": bits, "block_size": block_size, "swiglu_fusion": 1}
    model, feeds = node_model(
        "QMoE",
        inputs,
        constants=range(2, 8),
        domain=MS,
        activation_type=pick(rng, "swiglu", "geglu"),
        **settings,
    )
    check_in_place(model, feeds, [], "Mixture of experts")


@pytest.mark.parametrize("accuracy_level", [0, 1])
@pytest.mark.parametrize("seed", range(12))
def test_quantized_experts_keep_the_precision_of_float32(seed, accuracy_level):
    """One expert with no activation is two plain products, here of rows with outliers and of any size."""
    rng = np.random.default_rng(seed)
    tokens, width = pick(rng, 1, 5, 40), 256
    bits, block_size = pick(rng, 4, 4, 8), pick(rng, 16, 32, 128)
    x = floats(rng, tokens, width) * 10 ** rng.uniform(-15, 15, (tokens, 1)).astype(np.float32)
    x[-1] = floats(rng, width) * 1e-33 if seed % 2 else x[-1]
    x[:, 7] *= 1000
    inputs, exact = [x, floats(rng, tokens, 1)], x.astype(np.float64)
    for _ in range(2):
        codes = rng.integers(0, 2**bits, (1, width, width), np.uint8)
        scales = floats(rng, 1, width, width // block_size) / 2**bits
        inputs += [codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4, scales, None]
        exact = exact @ ((codes[0] - 2.0 ** (bits - 1)) * np.repeat(scales[0], block_size, 1)).T
    settings = {"expert_weight_bits": bits, "block_size": block_size, "accuracy_level": accuracy_level}
    model, feeds = node_model(
        "QMoE", inputs, constants=range(2, 8), domain=MS, k=1, activation_type="identity", **settings
    )
    (y,) = run(model, feeds)
    assert (np.linalg.norm(y - exact, axis=1) < 1e-6 * np.linalg.norm(exact, axis=1)).all()


@pytest.mark.parametrize("accuracy_level", [0, 1, 4])
def test_a_token_does_not_depend_on_where_the_others_are_routed(accuracy_level):
    rng = np.random.default_rng(accuracy_level)
    inputs = [floats(rng, 60, 64), floats(rng, 60, 2)]
    for _ in range(2):
        inputs += [rng.integers(0, 256, (2, 64, 32), np.uint8), floats(rng, 2, 64, 2), None]
    settings = {"expert_weight_bits": 4, "block_size": 32, "accuracy_level": accuracy_level}
    results = []
    for others in ([9, 0], [0, 9]):
        inputs[1][0], inputs[1][1:] = [9, 0], others
        model, feeds = node_model("QMoE", inputs, constants=range(2, 8), domain=MS, k=1, **settings)
        results.append(run(model, feeds)[0][0])
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("block_size", [32, 64])
def test_the_largest_sums_of_experts_do_not_overflow(block_size):
    layer = [np.zeros((1, 64, 32), np.uint8), np.ones((1, 64, 64 // block_size), np.float32), None]
    x = np.float32([[3], [-5], [0.7]]).repeat(64, 1)
    settings = {"k": 1, "activation_type": "identity", "block_size": block_size}
    model, feeds = node_model(
        "QMoE", [x, x[:, :1], *layer, *layer], constants=range(2, 8), domain=MS, **settings
    )
    check(model, feeds, [x * (8 * 64) ** 2], rtol=1e-6)


def test_an_infinity_passes_through_quantized_experts():
    layer = [np.full((1, 64, 32), 0x99, np.uint8), np.ones((1, 64, 2), np.float32), None]
    x = np.ones((3, 64), np.float32)
    x[1, 5] = np.inf
    settings = {"k": 1, "activation_type": "identity", "block_size": 32}
    model, feeds = node_model(
        "QMoE", [x, x[:, :1], *layer, *layer], constants=range(2, 8), domain=MS, **settings
    )
    check(model, feeds, [np.float32([[64**2], [np.inf], [64**2]]).repeat(64, 1)], rtol=1e-6)


def test_an_expert_that_is_not_chosen_is_not_read():
    rng = np.random.default_rng(0)
    weights, logits = [floats(rng, 3, 16, 16) for _ in range(2)], floats(rng, 5, 3)
    weights[0][1], logits[:, 1] = np.nan, -9
    model, feeds = node_model(
        "MoE", [floats(rng, 5, 16), logits, weights[0], None, weights[1]], constants=[2, 4], domain=MS, k=2
    )
    assert np.isfinite(check(model, feeds)[0]).all()
    assert kernels_of(model, feeds) == ["Mixture of experts"]


@pytest.mark.parametrize("seed", range(16))
def test_linear_attention(seed):
    rng = np.random.default_rng(seed)
    tokens, depth, width = pick(rng, 0, 1, 2, 30), pick(rng, 7, 128), pick(rng, 21, 64, 150)
    parts = [
        floats(rng, 2, tokens, 2, depth),
        floats(rng, 2, tokens, 2, depth) / depth,
        floats(rng, 2, tokens, 4, width),
    ]
    decay, beta = (
        -abs(floats(rng, 2, tokens, 4, *pick(rng, (), (depth,)))) / 9,
        rng.random((2, tokens, 4), "f"),
    )
    if seed % 2 and tokens:
        inputs = [*parts, None, decay, beta, floats(rng, 2, 4, width, depth)]
        model, feeds = node_model("GatedDeltaNet", inputs, outputs=2, domain=MS)
        return check_in_place(model, feeds, ["x6"], "LinearAttention")
    *parts, decay = (part.reshape(2, tokens, np.prod(part.shape[2:])) for part in (*parts, decay))
    inputs = [*parts, floats(rng, 2, 4, depth, width), decay, beta]
    model, feeds = node_model("LinearAttention", inputs, outputs=2, domain=MS, q_num_heads=2, kv_num_heads=4)
    check_in_place(model, feeds, ["x3"], "LinearAttention")


@pytest.mark.parametrize("seed", range(12))
def test_causal_convolution(seed):
    net = Net(seed)
    rng = net.rng
    tokens, channels, taps, dilation = (
        pick(rng, 1, 2, 40),
        pick(rng, 21, 1000),
        pick(rng, 2, 4),
        pick(rng, 1, 3),
    )
    x = net.image(floats(rng, 2, channels, tokens), pick(rng, "last", "sliced"))
    past = net.input(floats(rng, 2, channels, (taps - 1) * dilation))
    filters = [floats(rng, channels, 1, taps), pick(rng, None, floats(rng, channels))]
    settings = {"dilation": dilation, "activation": pick(rng, "none", "silu")}
    outputs = net("CausalConvWithState", x, *filters, past, outputs=2, **settings)
    check_in_place(net.model(*outputs), net.feeds, [past], "CausalConv")


@pytest.mark.parametrize("seed", range(32))
def test_attention_reads_a_narrow_cache_as_it_is(seed):
    rng = np.random.default_rng(seed)
    tokens, total, size, bits = (
        pick(rng, 1, 1, 3, 20),
        pick(rng, 40, 700),
        pick(rng, 6, 64, 88),
        pick(rng, 16, 8, 4),
    )
    dtype = np.float16 if bits == 16 else np.float32
    settings, scales = {"num_heads": 4, "kv_num_heads": 2}, []
    caches = [floats(rng, 2, 2, 720, size).astype(dtype) for _ in range(2)]
    if bits < 16:
        codes = (rng.integers(0, 256, (2, 2, 720, size * bits // 8), np.uint8) for _ in range(2))
        caches = [cache.view(np.int8 if bits == 8 else np.uint8) for cache in codes]
        scales = [np.array([4 / 2**bits], np.float32)] * 2
        settings |= {"kv_cache_bit_width": bits, "k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR"}
    lengths, sinks = (
        [int32(total - 1, total // 2), int32(total)],
        pick(rng, None, floats(rng, 4).astype(dtype)),
    )
    inputs = [
        floats(rng, 2, tokens, 8 * size).astype(dtype),
        None,
        None,
        *caches,
        *lengths,
        *[None] * 4,
        sinks,
    ]
    model, feeds = node_model("GroupQueryAttention", [*inputs, *scales], outputs=3, domain=MS, **settings)
    kernel = "Attention" if tokens == 20 else "Attention for few queries"
    check_in_place(model, feeds, ["x3", "x4"], kernel, rtol=2**-9 if bits == 16 else 1e-4)
    # Nothing that moves as many bytes as a cache has may come between it and attention.
    steps = load(model).profile(feeds)
    assert [
        step for step in steps if "Attention" not in step["kernel"] and step["bytes"] >= caches[0].nbytes * 2
    ] == []


def test_a_float16_cache_keeps_its_extreme_values():
    values = np.array([0, -0.0, 6e-8, -6e-5, 65504, np.inf, -np.inf, np.nan], np.float16)
    cache = np.zeros((1, 1, 1, 8), np.float16)
    inputs = [cache[0], cache[0], values.reshape(1, 1, 8), cache, cache, int32(0), int32(1)]
    model, feeds = node_model("GroupQueryAttention", inputs, domain=MS, num_heads=1, kv_num_heads=1)
    assert_same(run(model, feeds)[0].ravel(), values, 0, 0)


@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize("total", [12, 13, 14, 40])
def test_a_windowed_cache_slides_in_place(tokens, total):
    rng = np.random.default_rng(total)
    caches = [floats(rng, 1, 2, 12, 16) for _ in range(2)]
    inputs = [floats(rng, 1, tokens, 128), None, None, *caches, int32(total - 1), int32(total)]
    settings = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 12, "sliding_window_cache": 1}
    model, feeds = node_model("GroupQueryAttention", inputs, outputs=3, domain=MS, **settings)
    check_in_place(model, feeds, ["x3", "x4"], "SlideCache")


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_very_long_cache_is_summed_as_well_as_a_short_one(is_constant):
    rng = np.random.default_rng(0)
    q, k, v = floats(rng, 1, 1, 1, 8), floats(rng, 1, 1, 2**20, 8), floats(rng, 1, 1, 2**20, 8) + 3
    if is_constant:
        k[:], v[:] = 0.1, 0.7
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) / 8**0.5)
    exact = weights @ v / weights.sum()
    model, feeds = node_model("Attention", [q, k, v], opset=23)
    ours, theirs = (abs(engine(model, feeds)[0] / exact - 1).max() for engine in (run, run_ort))
    assert ours < min(2e-6, max(3 * theirs, 4e-7))
