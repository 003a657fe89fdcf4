"""Normalizations, Softmax and the losses."""

from bench.ops.case import Cases, Pick, const, f16, f32, f64, graph, i32, i64, op

AFTER_CONV = "g () => (y) { image = Conv(x, w) \n y = LpNormalization<axis=1>(image) }"


def cases(n: Pick) -> Cases:
    m, k, c, side, words = n((4, 64, 8, 7, 100), (512, 768, 128, 56, 32000))
    x, image, gain, each = f32(1, m, k), f32(1, c, side, side), const(f32(k)), const(f32(c))
    statistics = (each, each, each, const(f32(c, low=1, high=2)))
    yield op("BatchNormalization", image, *statistics)
    yield op("BatchNormalization", f32(side * side, c), *statistics)
    yield op("InstanceNormalization", image, each, each)
    yield op("InstanceNormalization", f32(n(1, 16), c, n(20, 200)), each, each)
    yield op("GroupNormalization", image, each, each, num_groups=c // 4)
    yield op("LayerNormalization", x, gain, gain)
    yield op("LayerNormalization", x, gain, gain, outputs=3)
    yield op("LayerNormalization", f32(1, side * side, c), each, each)
    yield op("LayerNormalization", f16(1, m, k), const(f16(k)), const(f16(k)))
    yield op("RMSNormalization", x, gain)
    yield op("SimplifiedLayerNormalization", x, gain, opset=17)
    yield op("com.microsoft.SkipLayerNormalization", x, x, gain, gain, gain)
    yield op("com.microsoft.SkipSimplifiedLayerNormalization", x, x, gain)
    tables = [const(f32(rows, k)) for rows in (words // 8, m, 2)]
    ids = i32(1, m, high=words // 8), i32(1, m, high=2)
    yield op("com.microsoft.EmbedLayerNormalization", *ids, *tables, gain, gain, outputs=2)
    yield op("MeanVarianceNormalization", image)
    yield op("LpNormalization", x)
    yield op("LpNormalization", x, p=1)
    yield op("LpNormalization", image, axis=1)
    yield graph(
        "LpNormalization", "after Conv", AFTER_CONV, x=f32(1, 8, side, side), w=const(f32(c, 8, 1, 1))
    )
    yield op("LRN", image, size=5)
    for name in ("Softmax", "LogSoftmax"):
        yield op(name, f32(1, 12, m // 2, m // 2))
        yield op(name, f32(n(1, 8), words))
        yield op(name, f32(n(10, 50000), 2))
        yield op(name, f32(1, 21, 2 * side, 2 * side), axis=1)
    yield op("Softmax", f32(1, 16, 4, n(20, 8400)), axis=1)
    yield op("Softmax", f16(m, k))
    yield op("Softmax", f64(m, k))
    yield op("Hardmax", x)
    yield op("NegativeLogLikelihoodLoss", f32(1, 21, 4 * side, 4 * side), i64(1, 4 * side, 4 * side, high=21))
    yield op("SoftmaxCrossEntropyLoss", f32(m, k), i64(m, high=k))
    yield op("com.microsoft.Gelu", x)
    yield op("com.microsoft.BiasGelu", x, gain)
    yield op("com.microsoft.FastGelu", x, gain)
    yield op("com.microsoft.QuickGelu", x)
