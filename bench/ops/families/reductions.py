"""Reductions, running sums and ranking."""

from bench.ops.case import Cases, Pick, f16, f32, f64, i32, i64, op


def cases(n: Pick) -> Cases:
    rows = n((4, 64), (512, 768))
    x, image = f32(*rows), f32(*n((1, 8, 7, 7), (1, 128, 56, 56)))
    scores = f32(1, n(4, 80), n(64, 8400))
    logits = f32(1, n(1000, 128256))
    for name in ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Sum", "SumSquare"):
        yield op(f"Reduce{name}", x, [-1])
    for name in ("ReduceLogSum", "ReduceProd"):
        yield op(name, f32(*rows, low=0.9, high=1.1), [-1])
    for name in ("ReduceMax", "ReduceMean", "ReduceSum"):
        yield op(name, f32(*rows, high=1))
        yield op(name, scores, [1])
        yield op(name, image, [2, 3])
        yield op(name, f32(n(64, 100_000), 4), [-1])
    yield op("ReduceMean", f32(*n((2, 4, 7, 7), (8, 64, 28, 28))), [0, 2, 3])
    yield op("ReduceL2", image, [1])
    for dtype in (f16, f64, i64):
        yield op("ReduceSum", dtype(*rows), [-1])
    yield op("ReduceMax", i32(*rows), [-1])

    for name in ("ArgMax", "ArgMin"):
        yield op(name, x, axis=-1)
        yield op(name, scores, axis=1)
    yield op("ArgMax", logits, axis=-1)
    yield op("ArgMax", i64(*rows), axis=-1)
    yield op("TopK", logits, [n(5, 50)], outputs=2)
    yield op("TopK", f32(1, n(100, 24000)), [n(10, 300)], outputs=2)
    yield op("TopK", f32(n(1, 4096), 64), [4], outputs=2)
    yield op("TopK", f32(n(1, 256), n(256, 1024)), [20], outputs=2, largest=0)
    yield op("TopK", f32(n(100, 20000)), [n(100, 20000)], outputs=2)
    yield op("TopK", scores, [1], outputs=2, axis=1)
    yield op("Unique", i64(n(64, 50000), high=1000), outputs=4)
    yield op("Unique", f32(n(64, 10000)), sorted=0)

    yield op("CumSum", x, 1)
    yield op("CumSum", x, 0)
    yield op("CumSum", i64(*rows), 1)
    yield op("CumProd", f32(*rows, low=0.9, high=1.1), 1, opset=26)
