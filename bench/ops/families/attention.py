"""Attention, rotary embeddings and recurrent networks."""

import numpy as np

from bench.ops.case import Cases, Input, Pick, boolean, const, f32, fed, i32, i64, op


def weights(*shape: int) -> Input:
    return const(f32(*shape, low=-0.1, high=0.1))


def attention(n: Pick) -> Cases:
    heads, length, size, past = n((4, 4, 16, 8), (12, 256, 64, 1024))
    width, shared = heads * size, heads // 4
    x, split = f32(1, length, width), f32(1, heads, length, size)
    yield op("Attention", split, split, split)
    yield op("Attention", split, split, split, is_causal=1)
    yield op("Attention", split, split, split, f32(length, length))
    yield op("Attention", x, x, x, q_num_heads=heads, kv_num_heads=heads)
    token, new, cache = f32(1, heads, 1, size), f32(1, shared, 1, size), f32(1, shared, past, size)
    yield op("Attention", token, new, new, None, cache, cache, outputs=3)
    yield op("Attention", token, cache, cache, boolean(1, past))
    projection = weights(width, 3 * width), weights(3 * width)
    yield op("com.microsoft.Attention", x, *projection, i32(1, length, low=1, high=2), num_heads=heads)
    yield op("com.microsoft.MultiHeadAttention", x, x, x, num_heads=heads)
    memory = f32(1, heads, past, size)
    yield op("com.microsoft.MultiHeadAttention", f32(1, 1, width), memory, memory, num_heads=heads)
    for count, before in ((length, 0), (1, past)):
        total, held = count + before, f32(1, shared, before, size)
        yield op(
            "com.microsoft.GroupQueryAttention",
            f32(1, count, width),
            *[f32(1, count, shared * size)] * 2,
            *[held if before else None] * 2,
            fed(np.array([total - 1], np.int32)),
            fed(np.int32(total)),
            outputs=3,
            num_heads=heads,
            kv_num_heads=shared,
        )
    table, positions = const(f32(past, size // 2)), i64(1, length, high=past)
    for interleaved in (0, 1):
        yield op("RotaryEmbedding", split, table, table, positions, interleaved=interleaved)
    yield op("com.microsoft.RotaryEmbedding", x, positions, table, table)


def recurrent(n: Pick) -> Cases:
    steps, size = n((1, 16), (100, 128))
    x, batch = f32(steps, 1, size), f32(steps // 4 + 1, 16, size)

    def parameters(gates: int, directions: int = 1) -> list[Input]:
        matrix = weights(directions, gates * size, size)
        return [matrix, matrix, weights(directions, 2 * gates * size)]

    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        yield op(name, x, *parameters(gates), outputs=2, hidden_size=size)
        yield op(name, batch, *parameters(gates, 2), hidden_size=size, direction="bidirectional")
    yield op("RNN", x, *parameters(1), hidden_size=size, activations=["Relu"])
    yield op("GRU", x, *parameters(3), hidden_size=size, linear_before_reset=1)
    yield op("LSTM", x, *parameters(4), None, None, None, weights(1, 3 * size), hidden_size=size)
    yield op("LSTM", x, *parameters(4), hidden_size=size, clip=3.0)
    yield op("LSTM", x, *parameters(4), hidden_size=size, activations=["HardSigmoid", "Tanh", "Tanh"])


def cases(n: Pick) -> Cases:
    yield from attention(n)
    yield from recurrent(n)
