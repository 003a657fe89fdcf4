"""Operators that rearrange data, change shapes or make tensors."""

import math

from onnx import TensorProto, helper

from bench.ops.case import Cases, Pick, f16, f32, fed, i64, op, u8


def cases(n: Pick) -> Cases:
    m, k, c, side, picture = n((4, 64, 8, 6, 8), (512, 768, 128, 56, 416))
    x, image, boxes = f32(m, k), f32(1, c, side, side), n(64, 8400)
    yield op("Transpose", x)
    yield op("Transpose", f16(m, k))
    yield op("Transpose", i64(m, k // 2))
    yield op("Transpose", f32(1, 84, boxes), perm=[0, 2, 1])
    yield op("Transpose", image, perm=[0, 2, 3, 1])
    yield op("Transpose", f32(1, m, 12, k // 12), perm=[0, 2, 1, 3])
    yield op("Transpose", f32(1, m, 12, k // 12), perm=[0, 2, 3, 1])
    yield op("Transpose", f32(1, 2, c // 2, side, side), perm=[0, 2, 1, 3, 4])
    yield op("Transpose", f32(1, side // 2, 7, 8, 7, c // 4), perm=[0, 1, 3, 2, 4, 5])
    yield op("Transpose", f32(1, 3, picture, picture), perm=[0, 2, 3, 1])
    for dtype in (f32, u8):
        yield op("Transpose", dtype(1, picture, picture, 3), perm=[0, 3, 1, 2])
    for mode in ("DCR", "CRD"):
        yield op("DepthToSpace", image, blocksize=2, mode=mode)
    yield op("SpaceToDepth", f32(1, 3, picture, picture), blocksize=2)

    yield op("Concat", image, image, axis=1)
    yield op("Concat", f32(12, m, 32), f32(12, m, 32), axis=-1)
    yield op("Concat", *[f32(4 * boxes, 1)] * 4, axis=-1)
    yield op("Concat", f32(1, 12, m, 64), f32(1, 12, 1, 64), axis=2)
    yield op("Split", image, axis=1, num_outputs=2, outputs=2)
    yield op("Split", x, [k // 2, k // 4, k // 4], axis=-1, outputs=3)
    yield op("Split", f32(4 * boxes, 4), axis=-1, num_outputs=4, outputs=4)
    yield op("Slice", image, [0], [c // 2], [1])
    yield op("Slice", f32(12, m, 64), [32], [64], [-1])
    yield op("Slice", f32(boxes, 84), [0], [4], [-1])
    yield op("Slice", f32(1, 3, picture, picture), [0, 1], [picture, picture], [2, 3], [2, 2])
    yield op("Slice", x, [-1], [-k - 1], [1], [-1])
    for mode in ("constant", "reflect", "edge"):
        yield op("Pad", image, [0, 0, 1, 1, 0, 0, 1, 1], mode=mode)
    yield op("Pad", f32(1, n(400, 160000)), [0, 200, 0, 200], mode="reflect")
    yield op("Pad", f32(1, picture, picture, 3), [0, 0, 0, 0, 0, 1, 1, 0])
    yield op("Expand", f32(1, k), [m, k])
    yield op("Expand", f32(m, 1), [m, k])
    yield op("Expand", f32(1, 3, 1, m, 64), [1, 3, 4, m, 64])
    yield op("Tile", f32(m // 2, k // 2), [2, 2])
    yield op("Tile", i64(1, boxes // 4, 1), [1, 1, 80])

    yield op("Identity", x)
    yield op("Dropout", x)
    yield op("Reshape", x, [-1, 16])
    yield op("Flatten", image)
    yield op("Squeeze", image, [0])
    yield op("Unsqueeze", x, [0])
    yield op("Shape", x, symbolic=True)
    yield op("Size", x, symbolic=True)

    yield op("ConstantOfShape", fed([m, k]), value=helper.make_tensor("one", TensorProto.FLOAT, [1], [1]))
    yield op("EyeLike", x, symbolic=True)
    yield op("Range", 0, fed(m * k // 4), 1)
    yield op("Range", 0.0, fed(m * k / 4), 1.0)
    for name in ("RandomNormal", "RandomUniform"):
        yield op(name, shape=[m // 4, k], tolerance=math.inf, opset=21)
        yield op(f"{name}Like", f32(m // 4, k), tolerance=math.inf, opset=21)
    yield op("Multinomial", f32(1, n(100, 128256)), tolerance=math.inf, opset=21)
