"""Arithmetic and data movement off the beaten path: rarer types, very short axes, awkward sizes."""

import numpy as np
from onnx import TensorProto

from bench.ops.case import Cases, Pick, boolean, const, f16, f32, f64, i8, i32, i64, op, u8

ROWS = 512, 768
MANY = 100_000


def cases(n: Pick) -> Cases:
    if n(False, True):  # At a small size these would time only the call.
        for part in (elementwise, reductions, products, movement):
            yield from part()


def elementwise() -> Cases:
    for dtype in (i64, f64, i32, f32):
        yield op("Add", dtype(MANY, 4), dtype(4))
        yield op("Mul", dtype(MANY, 4), dtype(MANY, 1))
        yield op("Less", dtype(MANY, 2), dtype(2))
        yield op("Max", dtype(*ROWS), dtype(*ROWS))
    yield op("Where", boolean(MANY, 1), f32(MANY, 4), 0.0)
    yield op("Where", boolean(*ROWS), f16(*ROWS), f16(*ROWS))
    for name, dtype in (("Add", u8), ("Max", u8), ("Equal", u8), ("Equal", boolean), ("Less", f16)):
        yield op(name, dtype(*ROWS), dtype(*ROWS))
    for name, dtype in (("Relu", i8), ("Abs", i8), ("IsNaN", f16), ("Floor", f16), ("Round", f16)):
        yield op(name, dtype(*ROWS))
    for name in "Sqrt Log Tanh Sigmoid Sin Floor Round Abs Relu Reciprocal".split():
        yield op(name, f64(*ROWS, low=1, high=9))
    yield op("Clip", i8(*ROWS), np.int8(3), np.int8(50))
    yield op("Equal", i32(*ROWS), np.int32(0))
    yield op("Greater", i64(*ROWS), 5)
    yield op("Div", i32(*ROWS), np.int32(7))
    for dtype, two in ((f64, np.float64(2)), (f32, 2), (i64, 2)):
        yield op("Pow", dtype(*ROWS), two)
    for dtype, targets in (
        (boolean, "FLOAT16 INT64 INT32 UINT8"),
        (u8, "FLOAT16 INT32"),
        (i32, "UINT8 BOOL"),
        (i64, "FLOAT16 DOUBLE"),
        (f16, "INT64 DOUBLE"),
        (f64, "INT64"),
    ):
        for target in targets.split():
            yield op("Cast", dtype(*ROWS), to=getattr(TensorProto, target))


def reductions() -> Cases:
    for rows, length, k in ((1, MANY, 2000), (64, 1000, 500), (64, 300, 300), (20000, 8, 2), (20000, 8, 1)):
        yield op("TopK", f32(rows, length), [k], outputs=2)
    for x, k in ((f32(512, 1000), 1), (i64(256, 1000, high=1e6), 5), (f64(256, 1000), 1)):
        yield op("TopK", x, [k], outputs=2)
    for x in (u8(1, 21, 128, 128), f32(MANY, 2), f32(20000, 21), f64(*ROWS)):
        yield op("ArgMax", x, axis=1)
    yield op("ArgMax", f32(MANY, 2), axis=0)
    for name in ("ReduceSum", "ReduceMax"):
        for x in (f32(MANY, 3), f32(*ROWS), f64(*ROWS)):
            yield op(name, x, [0])
        for x in (f32(20000, 17), f32(20000, 4, 2), f32(2 * MANY, 2), i32(*ROWS), i64(*ROWS)):
            yield op(name, x, [1])
        yield op(name, f32(8, 64, 28, 28), [1, 3])
        yield op(name, f64(*ROWS))
    yield op("ReduceMax", u8(*ROWS), [1])
    for x, axis in ((f32(MANY, 3), 0), (i32(*ROWS), 1), (f32(MANY, 4), 1)):
        yield op("CumSum", x, axis)
    yield op("Unique", f32(2000, 4), axis=0)


def products() -> Cases:
    for m, k, n in ((1, 2048, 2048), (4, 1024, 1024), (8, 1024, 1024), (2000, 768, 4), (3, 3, MANY)):
        yield op("MatMul", f32(m, k), f32(k, n))
    for batch, m, k, n in ((1000, 8, 8, 8), (64, 49, 32, 49), (12, 1, 512, 64)):
        yield op("MatMul", f32(batch, m, k), f32(batch, k, n))
    for dtype, m, k, n in ((f64, 1, 768, 768), (f64, 1000, 100, 1), (f32, 2000, 768, 1), (f32, 50000, 3, 3)):
        yield op("MatMul", dtype(m, k), const(dtype(k, n)))
    for x in (f64(384, 384), i64(128, 128)):
        yield op("MatMul", x, x)
    yield op("Gemm", f64(256, 256), const(f64(256, 256)), const(f64(256)), transB=1)
    yield op("Gemm", f64(256, 256), f64(256, 256), f64(256), transB=1)
    yield op("Gemm", f32(1, 768), f32(2000, 768), transB=1)
    yield op("Einsum", f32(16, 128, 128), equation="bii->b")
    yield op("Einsum", f32(64, 64, 64), f32(64, 64, 64), equation="ijk,ijk->")
    yield op("Einsum", f32(1, 64, 100, 25), f32(25, 25), equation="nctv,vw->nctw")


def movement() -> Cases:
    for x in (f32(1024, 1024), u8(1024, 1024), f32(20000, 8), f32(8, 20000), f32(32, 32, 16, 16)):
        yield op("Transpose", x)
    for x in (f32(4000, 7, 7), f32(20000, 3, 3)):
        yield op("Transpose", x, perm=[0, 2, 1])
    yield op("Transpose", u8(3, 416, 416), perm=[1, 2, 0])
    yield op("Transpose", f32(1, 3, 85, 40, 40), perm=[0, 1, 3, 4, 2])
    yield op("Gather", f32(*ROWS), i32(512, high=512))
    yield op("GatherElements", f32(MANY, 4), i64(MANY, 1, high=4), axis=1)
    yield op("GatherElements", f32(*ROWS), i32(512, 384, high=768), axis=1)
    yield op("ScatterElements", f32(MANY, 4), i64(MANY, 1, high=4), f32(MANY, 1), axis=1)
    yield op("NonZero", f32(*ROWS, high=1))
    yield op("Expand", f32(MANY, 1), [MANY, 2])
    yield op("Tile", f32(MANY, 2), [1, 2])
    yield op("Trilu", f32(4000, 8, 8))
    yield op("Concat", *[f32(1, 64)] * 200, axis=0)
