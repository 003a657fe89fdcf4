"""Functions of one or more tensors, element by element: arithmetic, logic and Cast."""

import numpy as np
from onnx import TensorProto

from bench.ops.case import Cases, Pick, boolean, const, f16, f32, f64, i8, i32, i64, op, u8

ANYWHERE = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN
LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh ThresholdedRelu"""


def cases(n: Pick) -> Cases:
    rows = n((1, 256), (512, 768))
    image = n((1, 8, 7, 7), (1, 128, 56, 56))
    x, positive = f32(*rows), f32(*rows, low=1, high=9)
    for name in ANYWHERE.split():
        yield op(name, x)
    for name in ("Acos", "Asin", "Atanh"):
        yield op(name, f32(*rows, low=-0.99, high=0.99))
    for name in ("Acosh", "Log", "Reciprocal", "Sqrt"):
        yield op(name, positive)
    yield op("Gelu", x, approximate="tanh")
    yield op("Clip", x, 0.0, 6.0)
    yield op("Clip", i64(*rows), 10, 50)
    yield op("PRelu", f32(*image), const(f32(image[1], 1, 1)))
    yield op("Neg", i64(*rows))
    yield op("Sigmoid", f16(*rows))
    yield op("Exp", f64(*rows))

    for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Mean"):
        yield op(name, x, positive)
    yield op("Sum", x, x, x)
    yield op("Add", x, const(f32(rows[1])))
    yield op("Sub", x, f32(rows[0], 1))
    yield op("Div", x, 8.0)
    yield op("Mul", f32(*image), f32(1, image[1], 1, 1))
    yield op("Sub", f32(1, n(8, 416), n(8, 416), 3), const(f32(3)))
    yield op("Add", f32(2, 12, n(4, 128), n(4, 128)), f32(2, 1, 1, n(4, 128)))
    yield op("Max", f32(n(8, 400), 1, 2), f32(1, n(8, 400), 2))
    for dtype in (f16, f64, i32, i64):
        yield op("Add", dtype(*rows), dtype(*rows))
    yield op("Mul", i64(*rows), 3)
    yield op("Div", i64(*rows), 7)
    yield op("Mod", i64(*rows), 7)
    yield op("Mod", x, positive, fmod=1)
    for exponent in (2.0, 3.0, 0.5, 2.2):
        yield op("Pow", positive, exponent)
    yield op("Pow", positive, x)

    for name in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        yield op(name, x, x)
    yield op("Greater", x, 0.5)
    yield op("Equal", i64(*rows), 0)
    for name in ("And", "Or", "Xor"):
        yield op(name, boolean(*rows), boolean(*rows))
    yield op("Not", boolean(*rows))
    for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield op(name, i32(*rows), i32(*rows))
    yield op("BitwiseNot", i32(*rows))
    yield op("BitShift", u8(*rows), np.uint8(4), direction="RIGHT")
    yield op("Where", boolean(*rows), x, x)
    yield op("Where", boolean(1, 1, n(4, 180), n(4, 180)), f32(1, 12, n(4, 180), n(4, 180)), -1e9)
    yield op("Where", boolean(*rows), i64(*rows), i64(*rows))

    for dtype in (f16, f64, i8, u8, i32, i64, boolean):
        yield op("Cast", dtype(*rows), to=TensorProto.FLOAT)
    for name in ("FLOAT16", "DOUBLE", "UINT8", "INT32", "INT64", "BOOL"):
        yield op("Cast", f32(*rows, high=255), to=getattr(TensorProto, name))
    yield op("Cast", i64(*rows), to=TensorProto.INT32)
    yield op("Cast", i64(*rows), to=TensorProto.BOOL)
    yield op("Cast", i32(*rows), to=TensorProto.INT64)
    yield op("Cast", i64(n(8, 4096)), to=TensorProto.STRING)
    yield op("BitCast", x, to=TensorProto.INT32, opset=26)
