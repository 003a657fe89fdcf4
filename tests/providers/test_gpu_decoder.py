"""A language model's operators on the GPU."""

import numpy as np
import pytest
from on_provider import CPU, WEBGPU, check_wholly_on, eager, operators_on, piece_count
from support import assert_same, load, node_model

import tercel

GPU, MS = eager(WEBGPU), "com.microsoft"
RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 2, 3, 16)])
@pytest.mark.parametrize("positions", [[2], [[3, 0, 1]], [[0, 4, 1], [5, 5, 2]]])
@pytest.mark.parametrize("pairs", [1, 4, 8])
def test_rotary_embedding(interleaved, shape, positions, pairs):
    inputs = [noise(*shape), np.array(positions), noise(6, pairs), noise(6, pairs)]
    settings = {"interleaved": interleaved, "rotary_embedding_dim": 2 * pairs, "num_heads": 2, "domain": MS}
    check_wholly_on(GPU, *node_model("RotaryEmbedding", inputs, **settings))


def grouped_attention(tokens, room, last_keys, total, **settings):
    parts = [noise(2, tokens, 64), noise(2, tokens, 32), noise(2, tokens, 32)]
    cache = [noise(2, 2, room, 16), noise(2, 2, room, 16)]
    tables = [noise(12, 8), noise(12, 8)] if settings.get("do_rotary") else []
    inputs = [*parts, *cache, np.int32(last_keys), np.array(total, np.int32), *tables]
    return node_model(
        "GroupQueryAttention", inputs, outputs=3, domain=MS, num_heads=4, kv_num_heads=2, **settings
    )


@pytest.mark.parametrize("do_rotary", [0, 1])
@pytest.mark.parametrize(
    ("tokens", "room", "last_keys", "total"),
    [(5, 0, [4, 4], 5), (5, 0, [4, 2], 5), (1, 7, [7, 7], 8), (1, 9, [5, 2], 6), (3, 6, [8, 8], 9)],
    ids=["prompt", "padded prompt", "next token", "spare rows", "continued prompt"],
)
def test_cache(tokens, room, last_keys, total, do_rotary):
    model, feeds = grouped_attention(tokens, room, last_keys, total, do_rotary=do_rotary)
    session = load(model, providers=GPU)
    assert piece_count(session) == 1 and operators_on(session, CPU) == ["Add"]  # Of the integer lengths.
    assert_same(session.run(None, feeds), load(model, optimize=False).run(None, feeds))


@pytest.mark.parametrize("last", [12, -3, 2**31 - 2])
@pytest.mark.parametrize("do_rotary", [0, 1])
def test_a_position_beyond_the_cache_or_the_tables_is_an_error(last, do_rotary):
    model, feeds = grouped_attention(1, 20 if do_rotary else 9, [5, last], 6, do_rotary=do_rotary)
    with pytest.raises(tercel.TercelError, match="outside the rotary tables|do not fit in a cache"):
        load(model, providers=GPU).run(None, feeds)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("bits", "gather_axis"), [(2, 0), (4, 0), (4, 1), (8, 2)])
def test_quantized_embedding(bits, gather_axis, dtype, has_zero_points):
    codes = RNG.integers(0, 256, (5, 7, 48 * bits // 8), dtype=np.uint8)
    zeros = RNG.integers(0, 256, (5, 7, -(-3 * bits // 8)), dtype=np.uint8) if has_zero_points else None
    inputs = [codes, np.array([[4, -1, 99], [0, 2, -(2**40)]]), noise(5, 7, 3).astype(dtype), zeros]
    settings = {"bits": bits, "block_size": 16, "gather_axis": gather_axis, "quantize_axis": 2, "domain": MS}
    check_wholly_on(GPU, *node_model("GatherBlockQuantized", inputs, constants=[0, 2, 3], **settings))
