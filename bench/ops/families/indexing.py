"""Operators that read or write at given positions."""

import numpy as np

from bench.ops.case import Cases, Input, Pick, boolean, const, f32, fed, i64, op


def distinct(count: int, *sizes: int) -> Input:
    """`count` different positions in a tensor of these sizes, as rows of coordinates."""

    def make(random: np.random.Generator) -> object:
        return np.stack(np.unravel_index(random.permutation(np.prod(sizes))[:count], sizes), axis=1)

    return Input(f"int64[{count},{len(sizes)}]", make)


def cases(n: Pick) -> Cases:
    m, k = n((4, 64), (512, 768))
    x, boxes, count = f32(m, k), n(64, 8400), n(16, 50000)
    yield op("Gather", const(f32(n(100, 8000), k)), i64(1, m, high=n(100, 8000)))
    yield op("Gather", f32(count), i64(count, high=count))
    yield op("Gather", f32(boxes, 4), i64(count, high=boxes))
    yield op("Gather", x, i64(k // 2, high=k), axis=1)
    yield op("Gather", f32(m, 3, k), 1, axis=1)
    yield op("Gather", f32(1, count, 6), 4, axis=2)
    yield op("Gather", f32(1, n(8, 416), n(8, 416), 3), [2, 1, 0], axis=3)
    yield op("GatherElements", x, i64(m, k // 2, high=k), axis=1)
    yield op("GatherElements", x, i64(m // 2, k, high=m), axis=0)
    yield op("GatherElements", f32(1, boxes, 80), i64(1, n(4, 300), 80, high=boxes), axis=1)
    yield op("GatherND", x, distinct(count, m, k))
    yield op("GatherND", f32(4, m, k), i64(4, m // 4, 1, high=m), batch_dims=1)

    order = Input(f"int64[{m},{k // 4}]", lambda random: random.random((m, k)).argsort()[:, : k // 4].copy())
    yield op("Scatter", x, order, f32(m, k // 4), axis=1, opset=10)
    yield op("ScatterElements", x, order, f32(m, k // 4), axis=1)
    yield op("ScatterElements", f32(m, 64), i64(4 * m, 64, high=m), f32(4 * m, 64), reduction="add")
    yield op("ScatterND", x, distinct(count, m, k), f32(count))
    yield op("ScatterND", x, distinct(m // 2, m), f32(m // 2, k))
    yield op("ScatterND", x, distinct(m // 2, m), f32(m // 2, k), reduction="add")
    yield op("TensorScatter", f32(1, 8, 2 * m, 64), f32(1, 8, 1, 64), fed([3]), opset=24)

    yield op("Compress", x, boolean(m), axis=0)
    yield op("Compress", f32(count), boolean(count))
    yield op("NonZero", boolean(count))
    yield op("NonZero", boolean(m, k // 4))
    yield op("OneHot", i64(m, high=k), k, [0.0, 1.0])
    yield op("OneHot", i64(1, count // 4, high=20), 20, [0.0, 1.0], axis=1)
    yield op("ReverseSequence", f32(m, 8, 64), i64(8, low=1, high=m))
    yield op("Trilu", f32(n(8, 512), n(8, 512)), upper=0)
