"""The CPU's kernels for language models, against the reference path."""

import ml_dtypes
import numpy as np
import pytest
from harness import Net, floats, kernels_of, pick
from onnx.helper import make_node
from support import assert_same, check, load, make_model, node_model, run

import tercel

MS = "com.microsoft"


def nbits_model(rng, a, columns, bits, block_size, accuracy_level):
    """MatMulNBits with random options, then an activation and a residual."""
    depth = a.shape[-1]
    blocks = -(-depth // block_size)
    scales = floats(rng, columns, blocks) / 2**bits / 8
    packed_zeros = rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    weights = {
        "w": rng.integers(0, 256, (columns, blocks, block_size * bits // 8), np.uint8),
        "s": pick(rng, scales, scales.astype(ml_dtypes.bfloat16).astype(np.float32)),
        "z": pick(rng, None, None, packed_zeros, floats(rng, columns, blocks) + 2 ** (bits - 1)),
        "g": None,
        "b": pick(rng, None, floats(rng, columns)),
    }
    inputs = ["a", *("" if value is None else name for name, value in weights.items())]
    settings = {
        "K": depth,
        "N": columns,
        "bits": bits,
        "block_size": block_size,
        "accuracy_level": accuracy_level,
    }
    nodes = [
        make_node("MatMulNBits", inputs, ["p"], domain=MS, **settings),
        make_node("Tanh", ["p"], ["t"]),
        make_node("Add", ["t", "r"], ["y"]),
    ]
    feeds = {"a": a, "r": floats(rng, *a.shape[:-1], columns)}
    return make_model(
        nodes, feeds, ["y"], {name: value for name, value in weights.items() if value is not None}
    ), feeds


def rounded_to_int8(a, block_size, bits):
    """What accuracy_level 4 makes of the rows, read through identity weights. Each block is checked."""
    depth, bits = a.shape[-1], max(bits, 4)
    blocks = -(-depth // block_size)
    codes = 2 ** (bits - 1) + np.eye(depth, blocks * block_size, dtype=np.uint8)
    packed = (codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4).reshape(depth, blocks, -1)
    settings = {"K": depth, "N": depth, "bits": bits, "block_size": block_size, "accuracy_level": 4}
    inputs = [a, packed, np.ones((depth, blocks), np.float32)]
    (seen,) = run(*node_model("MatMulNBits", inputs, constants=[1, 2], domain=MS, **settings))
    group = min(block_size, 128)
    for first in range(0, depth, group):
        part, rounded = a[..., first : first + group], seen[..., first : first + group]
        peak = abs(part).max(-1, keepdims=True)
        if (group, bits) == (32, 4):  # Some CPUs round these blocks' steps up.
            assert (abs(rounded - part) <= peak / 254 * (9 / 8)).all()
        else:
            np.testing.assert_allclose(rounded, np.rint(part * (127 / peak)) * (peak / 127), rtol=1e-6)
    return seen


@pytest.mark.parametrize("accuracy_level", [0, 1, 4])
@pytest.mark.parametrize("seed", range(40))
def test_matmul_nbits(seed, accuracy_level):
    rng = np.random.default_rng(seed)
    a = floats(
        rng, *pick(rng, (), (1, 1), (2,), (3,), (2, 5), (17,), (0,), (131,)), pick(rng, 16, 64, 75, 300)
    )
    bits, block_size = pick(rng, 2, 4, 4, 8), pick(rng, 16, 32, 32, 64, 256)
    model, feeds = nbits_model(rng, a, pick(rng, 1, 32, 45, 130), bits, block_size, accuracy_level)
    seen = rounded_to_int8(a, block_size, bits) if accuracy_level == 4 else a
    assert_same(run(model, feeds), run(model, feeds | {"a": seen}, optimize=False))
    assert a.size == 0 or [kernel for kernel in kernels_of(model, feeds) if "blocks" not in kernel] == []


@pytest.mark.parametrize("seed", range(24))
def test_a_gate_and_its_factor_become_one_product(seed):
    net = Net(seed)
    rng = net.rng
    a = floats(rng, pick(rng, 1, 1, 3, 14, 150), pick(rng, 64, 75, 900))
    columns, bits, block_size = pick(rng, 1, 32, 45, 200), pick(rng, 4, 4, 8), pick(rng, 16, 32, 64, 128)
    x, blocks, has_zeros = net.input(a), -(-a.shape[1] // block_size), pick(rng, False, True)

    def product():
        codes = rng.integers(0, 256, (columns, blocks, block_size * bits // 8), np.uint8)
        scales = floats(rng, columns, blocks) / 2**bits / 8
        scales = pick(rng, scales, scales.astype(ml_dtypes.bfloat16).astype(np.float32))
        zeros = rng.integers(0, 2**bits, scales.shape).astype(np.float32) if has_zeros else None
        settings = {
            "K": a.shape[1],
            "N": columns,
            "bits": bits,
            "block_size": block_size,
            "accuracy_level": 4,
        }
        bias = pick(rng, None, floats(rng, columns))
        return net("MatMulNBits", x, codes, scales, zeros, None, bias, domain=MS, **settings)

    gate, up = rng.permutation([product(), product()]).tolist()
    y = net("Mul", *rng.permutation([net(pick(rng, "Swish", "Gelu", "Relu"), gate), up]).tolist())
    model = net.model(y)
    one, many = (run(model, net.feeds, intra_op_num_threads=threads) for threads in (1, 16))
    assert_same(one, run(model, {x: rounded_to_int8(a, block_size, bits)}, optimize=False))
    assert_same(many, one, 0, 0)
    assert kernels_of(model, net.feeds) == [f"MatMul {bits}-bit blocks in int8, gated"]


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block_size", [16, 32, 128])
@pytest.mark.parametrize("rows", [2, 40])
def test_the_largest_sums_of_blocks_are_exact(rows, block_size, bits):
    a = np.resize(np.float32([127, -127]), (256, rows)).T.copy()
    codes = np.repeat(np.uint8([0, 255, 15]), 32 * bits).reshape(3, 256 // block_size, -1)
    inputs = [a, codes, np.ones(codes.shape[:2], np.float32)]
    settings = {"K": 256, "N": 3, "bits": bits, "block_size": block_size, "accuracy_level": 4}
    check(*node_model("MatMulNBits", inputs, constants=[1, 2], domain=MS, **settings), rtol=0, atol=0)


@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_matmul_nbits_on_extreme_rows(accuracy_level):
    a = np.array([0, 1e-38, 1e30, -1, 1], np.float32)[:, None] * np.ones(128, np.float32)
    a[4, 77] = np.nan
    inputs = [a, np.full((3, 1, 128), 255, np.uint8), np.ones((3, 1), np.float32), np.zeros((3, 1), np.uint8)]
    settings = {"K": 128, "N": 3, "bits": 8, "block_size": 128, "accuracy_level": accuracy_level}
    check(*node_model("MatMulNBits", inputs, constants=[1, 2, 3], domain=MS, **settings))


@pytest.mark.parametrize("seed", range(24))
def test_matmul_nbits_keeps_the_precision_of_float32(seed):
    """Its rows may become 24-bit integers, but not those with an infinity or those that are tiny."""
    rng = np.random.default_rng(seed)
    rows, bits, block_size = pick(rng, 4, 7, 40), pick(rng, 4, 4, 8), pick(rng, 16, 32, 128)
    a = floats(rng, rows, 256) * 10 ** rng.uniform(-15, 15, (rows, 1)).astype(np.float32)
    a[:, 7] *= 1000
    codes = rng.integers(0, 2**bits, (70, 256), np.uint8)
    scales = floats(rng, 70, 256 // block_size) / 2**bits
    weights = ((codes - 2.0 ** (bits - 1)) * np.repeat(scales, block_size, 1)).T
    packed = (codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4).reshape(*scales.shape, -1)
    settings = {"K": 256, "N": 70, "bits": bits, "block_size": block_size}

    def multiply(x):
        layer = node_model("MatMulNBits", [x, packed, scales], constants=[1, 2], domain=MS, **settings)
        return run(*layer)[0]

    usual = multiply(a)
    a[1], a[2, 100] = floats(rng, 256) * 1e-33, -np.inf
    y = multiply(a)
    with np.errstate(invalid="ignore"):
        exact = a.astype(np.float64) @ weights
    np.testing.assert_array_equal(y[2], exact[2])
    np.testing.assert_array_equal(np.delete(y, [1, 2], 0), np.delete(usual, [1, 2], 0))
    y, exact = np.delete(y, 2, 0), np.delete(exact, 2, 0)
    assert (np.linalg.norm(y - exact, axis=1) < 1e-6 * np.linalg.norm(exact, axis=1)).all()


@pytest.mark.parametrize("bits", [4, 8])
def test_an_infinity_that_is_rounded_to_int8_gives_nan(bits):
    rng = np.random.default_rng(0)
    a = floats(rng, 2, 64)
    a[0, 5] = np.inf
    codes = rng.integers(0, 256, (40, 2, 4 * bits), np.uint8)
    zeros = rng.integers(0, 2**bits, (40, 2)).astype(np.float32)
    inputs = [a, codes, floats(rng, 40, 2), zeros]
    settings = {"K": 64, "N": 40, "bits": bits, "block_size": 32, "accuracy_level": 4}
    (y,) = run(*node_model("MatMulNBits", inputs, constants=[1, 2, 3], domain=MS, **settings))
    assert np.isnan(y[0]).all()
    assert np.isfinite(y[1]).all()


@pytest.mark.parametrize("seed", range(8))
def test_a_block_in_int8_keeps_its_precision_beside_larger_ones(seed):
    """A row also gives the same bits in any company."""
    rng = np.random.default_rng(seed)
    rows, blocks = 48, pick(rng, 3, 8, 25)
    decades = np.repeat([0, 1, 2, 3, 3.5, 9], rows // 6)[:, None, None]
    sizes = 10 ** (rng.uniform(0, decades, (rows, blocks, 1)) + rng.uniform(-12, 12, (rows, 1, 1)))
    sizes *= rng.random((rows, blocks, 1)) > 0.1
    a = (floats(rng, rows, blocks, 32) * sizes).astype(np.float32).reshape(rows, -1)
    seen, order = rounded_to_int8(a, 32, 4), rng.permutation(rows)
    np.testing.assert_array_equal(rounded_to_int8(a[order], 32, 4), seen[order])
    np.testing.assert_array_equal([rounded_to_int8(row, 32, 4) for row in a[::5]], seen[::5])


def test_a_deep_row_in_int8_gives_the_same_alone():
    rng = np.random.default_rng(0)
    blocks = 1100
    a = floats(rng, 3, 16 * blocks)
    weights = [rng.integers(0, 256, (40, blocks, 8), np.uint8), floats(rng, 40, blocks)]
    settings = {"K": a.shape[1], "N": 40, "block_size": 16, "accuracy_level": 4}
    alone, together = (
        run(*node_model("MatMulNBits", [rows, *weights], constants=[1, 2], domain=MS, **settings))[0]
        for rows in (a[:1], a)
    )
    np.testing.assert_array_equal(alone, together[:1])


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("rows", "block_size"), [(1, 16), (5, 64), (30, 256)])
def test_matmul_bnb4(quant_type, rows, block_size):
    rng = np.random.default_rng(rows)
    codes, scales = rng.integers(0, 256, 37 * 256, np.uint8), floats(rng, 37 * 512 // block_size) / 8
    settings = {"K": 512, "N": 37, "block_size": block_size, "quant_type": quant_type}
    model, feeds = node_model(
        "MatMulBnb4", [floats(rng, rows, 512), codes, scales], constants=[1, 2], domain=MS, **settings
    )
    check(model, feeds)
    assert kernels_of(model, feeds) == ["MatMul 4-bit blocks"]


def test_float16_blocks_use_the_same_kernels():
    rng = np.random.default_rng(0)
    a, scales = floats(rng, 3, 64).astype(np.float16), floats(rng, 40, 2).astype(np.float16)
    inputs = [a, rng.integers(0, 256, (40, 2, 16), np.uint8), scales]
    model, feeds = node_model("MatMulNBits", inputs, constants=[1, 2], domain=MS, K=64, N=40, block_size=32)
    check(model, feeds, rtol=2**-10)
    assert "MatMul 4-bit blocks" in kernels_of(model, feeds)


@pytest.mark.parametrize(
    ("long", "is_sliced"), [("[3,2] {1,2,3,4,5,6}", True), ("[2,3] {1,2,3,4,5,6}", False)]
)
def test_an_if_that_chooses_a_table_copies_nothing(long, is_sliced):
    model = f"""g (float[N] mask) => (y, z) {{
        length = Size(mask)
        limit = Constant<value = int64 {{2}}>()
        is_long = Greater(length, limit)
        table, z = If(is_long) <
            then_branch = g1 () => (a, b) {{
                a = Constant<value = float{long}>()
                b = Constant<value = int32[0] {{}}>()
            }},
            else_branch = g2 () => (c, d) {{
                c = Constant<value = float[1,2] {{7,8}}>()
                d = Constant<value = int32[2] {{9,10}}>()
            }}>
        total = ReduceSum(mask)
        y = Mul(table, total)
    }}"""
    fast, plain = load(model), load(model, False)
    for length in (1, 2, 3, 4, 1):
        feeds = {"mask": np.ones(length, np.float32)}
        assert_same(fast.run(None, feeds), plain.run(None, feeds))
    assert ("If" not in [step["kernel"] for step in fast.profile(feeds)]) == is_sliced


def test_a_mask_that_changes_length_rebinds_what_it_reaches():
    session = load(
        """g (float[N] mask, float[4] x) => (scaled, summed) {
            length = Size(mask)
            factor = Cast<to = 1>(length)
            scaled = Mul(x, factor)
            total = ReduceSum(mask)
            summed = Add(scaled, total)
        }"""
    )
    x = np.arange(4, dtype=np.float32)
    for length in (3, 4, 4, 0, 900, 2):
        mask = np.full(length, 2, np.float32)
        assert_same(session.run(None, {"mask": mask, "x": x}), [x * length, (x + 2) * length])


@pytest.mark.parametrize("seed", range(40))
def test_matmul_by_dequantized_weights(seed):
    rng = np.random.default_rng(seed)
    dtype = pick(rng, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2)
    depth, columns, block_size = pick(rng, 64, 201), pick(rng, 32, 37), pick(rng, 0, 16, 48, 256)
    shape = (-(-depth // block_size), columns) if block_size else pick(rng, (), (columns,))
    weights = {
        "w": rng.integers(0, 256, (depth, columns)).astype(dtype),
        "s": np.asarray(floats(rng, *shape) / 2 ** ml_dtypes.iinfo(dtype).bits / 8),
        "z": (rng.integers(0, 256, shape) * pick(rng, 0, 1)).astype(dtype),
    }
    axis, transposed = 0 if block_size else 1, pick(rng, 0, 1)
    if transposed:
        weights = {name: value.T for name, value in weights.items()}
    nodes = [
        make_node("DequantizeLinear", list(weights), ["d"], axis=axis ^ transposed, block_size=block_size),
        make_node("Transpose", ["d"], ["t"], perm=[transposed, 1 - transposed]),
        make_node("MatMul", ["a", "t"], ["y"]),
    ]
    feeds = {"a": floats(rng, pick(rng, 1, 5, 30), depth)}
    model = make_model(nodes, feeds, ["y"], weights)
    check(model, feeds)
    (kernel,) = kernels_of(model, feeds)
    assert "blocks" in kernel


@pytest.mark.parametrize("seed", range(40))
def test_attention_for_few_queries(seed):
    rng = np.random.default_rng(seed)
    groups, queries, keys = pick(rng, 1, 2, 6), pick(rng, 1, 1, 2, 4), pick(rng, 1, 17, 256, 700)
    depth, width = pick(rng, 5, 64), pick(rng, 3, 64, 80)
    if seed % 4 == 0:
        queries, keys, depth = pick(rng, 5, 7, 10), pick(rng, 256, 700), pick(rng, 64, 70)
    k, v = floats(rng, 2, groups, keys, depth), floats(rng, 2, groups, keys, width)
    counts = pick(rng, None, np.array([keys - 1, keys // 3]))
    for batch, count in enumerate([] if counts is None else counts):
        k[batch, :, count:] = v[batch, :, count:] = np.nan
    mask = pick(rng, None, floats(rng, 6, 1, keys) * 50, floats(rng, 2, 1, queries, keys) > pick(rng, 0, 2))
    model, feeds = node_model(
        "Attention",
        [floats(rng, 2, 6, queries, depth), k, v, mask, None, None, counts],
        is_causal=pick(rng, 0, 1),
        left_window_size=pick(rng, -1, -1, 0, 300),
        softcap=pick(rng, 0.0, 1.5),
    )
    check(model, feeds)
    assert "Attention for few queries" in kernels_of(model, feeds)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [2, 22, 64, 70])
def test_rotary_embedding(interleaved, turned):
    rng = np.random.default_rng(turned)
    inputs = [floats(rng, 2, 5, 210), *(floats(rng, 2, 5, turned // 2) for _ in range(2))]
    check(
        *node_model(
            "RotaryEmbedding", inputs, num_heads=3, interleaved=interleaved, rotary_embedding_dim=turned
        )
    )


@pytest.mark.parametrize("optimize", [False, True])
def test_a_bound_cache_grows_in_place(optimize):
    rng = np.random.default_rng(0)
    tokens, tables = floats(rng, 1, 9, 128), [floats(rng, 9, 8), floats(rng, 9, 8)]
    caches = [np.zeros((1, 2, 9, 16), np.float32) for _ in range(2)]

    def step(begin, end):
        lengths = [np.array([end - 1], np.int32), np.array(end, np.int32)]
        inputs = [tokens[:, begin:end], None, None, *caches, *lengths, *tables]
        settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
        return node_model("GroupQueryAttention", inputs, outputs=3, symbolic=True, domain=MS, **settings)

    model, feeds = step(0, 9)
    expected, *presents = run(model, feeds, optimize=False)
    session = load(model, optimize)
    binding = session.io_binding()
    binding.bind_output("y0")
    for past, present, cache in zip(["x3", "x4"], ["y1", "y2"], caches, strict=True):
        value = tercel.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(past, value)
        binding.bind_ortvalue_output(present, value)
    for begin, end in [(0, 6), (6, 7), (7, 9)]:
        for name, array in step(begin, end)[1].items():
            if name not in ("x3", "x4"):
                binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        assert_same(binding.get_outputs()[0].numpy(), expected[:, begin:end])
    assert_same(caches, presents)
