"""Resampling of images, regions and boxes, and Fourier transforms."""

import numpy as np

from bench.ops.case import Cases, Input, Pick, const, f16, f32, fed, i64, op, u8
from bench.store import Array


def boxes(*shape: int, side: float, image: bool = False) -> Input:
    """Corners in a square. With `image`, each starts with the number of its image."""

    def make(random: np.random.Generator) -> Array:
        corner, size = random.uniform(0, 0.7 * side, (*shape, 2)), random.uniform(0.05, 0.3, (*shape, 2))
        return np.concatenate([np.zeros((*shape, int(image))), corner, corner + size * side], -1, dtype="f")

    return Input(f"boxes{list(shape)}".replace(" ", ""), make)


def flow(side: int) -> Input:
    """A grid that moves each pixel by about two."""

    def make(random: np.random.Generator) -> Array:
        still = np.stack(np.meshgrid(*[np.linspace(-1, 1, side)] * 2), -1)[None]
        return np.asarray(still + random.normal(0, 4 / side, still.shape), np.float32)

    return Input(f"flow[{side},{side}]", make)


def images(n: Pick) -> Cases:
    c, side, large = n((8, 6, 16), (64, 56, 480))
    image, picture, twice = f32(1, c, side, side), f32(1, 3, large, large), [1.0, 1.0, 2.0, 2.0]
    smaller = [1, 3, *n((7, 7), (224, 224))]
    yield op("Resize", image, None, twice, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    yield op("Resize", image, None, twice, mode="linear")
    yield op("Resize", image, None, twice, mode="linear", coordinate_transformation_mode="align_corners")
    yield op("Resize", image, None, twice, mode="cubic")
    yield op("Resize", picture, None, None, smaller)
    yield op("Resize", picture, None, None, smaller, mode="linear")
    yield op("Resize", picture, None, None, smaller, mode="linear", antialias=1)
    yield op("Resize", picture, None, None, smaller, mode="cubic", antialias=1)
    yield op("Resize", u8(1, large, large, 3), None, [1.0, 0.6, 0.6, 1.0], mode="linear", tolerance=0.02)
    yield op("Resize", f32(1, c, 20 * side), None, [1.0, 1.0, 4.0])
    yield op("Resize", f32(1, c // 8, *[side // 2] * 3), None, [*twice, 2.0], mode="linear")
    yield op("Upsample", image, twice, opset=9)
    for mode in ("linear", "nearest", "cubic"):
        yield op("GridSample", image, flow(side), mode=mode)
    yield op("GridSample", picture, flow(large), padding_mode="border", align_corners=1)
    yield op("GridSample", f32(8, c // 2, side, side), f32(8, n(4, 300), 4, 2, low=-1, high=1))
    yield op("GridSample", f32(n(4, 1000), 1, 24, 32), f32(n(4, 1000), 9, 9, 2, low=-1, high=1))
    yield op("GridSample", f32(1, 4, *[side // 2] * 3), f32(1, *[side // 2] * 3, 3, low=-1, high=1))
    yield op("Resize", f16(1, c, side, side), None, twice)
    yield op("Resize", u8(1, 1, large, large), None, twice)
    yield op("AffineGrid", f32(1, 2, 3), [1, 3, large, large])


def regions(n: Pick) -> Cases:
    c, side, count, anchors = n((8, 8, 2, 50), (256, 50, 32, 8400))
    image, first = f32(1, c, side, side), i64(count, high=1)
    operands = image, boxes(count, side=side), first
    for ratio in (2, 0):
        yield op("RoiAlign", *operands, opset=21, output_height=7, output_width=7, sampling_ratio=ratio)
    yield op("MaxRoiPool", image, boxes(count, side=side, image=True), opset=21, pooled_shape=[7, 7])
    found, few = boxes(1, anchors, side=640), anchors // 4
    yield op("NonMaxSuppression", found, f32(1, 1, anchors, high=1), [300], [0.45], [0.25])
    yield op("NonMaxSuppression", found, f32(1, n(4, 80), anchors, high=1), [100], [0.5], [0.995])
    yield op("NonMaxSuppression", boxes(1, few, side=640), f32(1, 1, few, high=1), [2**31], [0.7])


def signals(n: Pick) -> Cases:
    rows, length, samples = n((1, 64, 800), (64, 1024, 48000))
    yield op("DFT", f32(rows, length, 1), onesided=1)
    yield op("DFT", f32(rows, length, 2), inverse=1)
    yield op("DFT", f32(rows, n(20, 400), 1), onesided=1)
    yield op("DFT", f32(1, rows * length // 2, 2))
    yield op("DFT", f32(1, n(8, 128), n(8, 128), 2), None, 1)
    yield op("STFT", f32(1, samples, 1), 128, const(f32(512)))
    yield op("STFT", f32(1, samples, 1), 160, const(f32(400)))
    yield op("STFT", f32(1, samples // 4, 1), 5, const(f32(20)))
    for name in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        yield op(name, fed(16 * length))
    yield op("MelWeightMatrix", fed(n(8, 128)), 2 * length, 16000, 0.0, 7600.0)


def cases(n: Pick) -> Cases:
    for part in (images, regions, signals):
        yield from part(n)
