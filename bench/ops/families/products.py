"""Matrix products, Einsum and determinants."""

from bench.ops.case import Cases, Pick, const, f16, f32, f64, i32, op


def cases(n: Pick) -> Cases:
    m, k, heads, tokens, depth = n((4, 32, 2, 8, 16), (128, 768, 12, 128, 64))
    yield op("MatMul", f32(m, k), const(f32(k, k)))
    yield op("MatMul", f32(m, k), f32(k, k))
    yield op("MatMul", f32(1, k), const(f32(k, 4 * k)))
    yield op("MatMul", f32(1, k), f32(k, k))
    yield op("MatMul", f32(4 * k, k), f32(k))
    yield op("MatMul", f32(heads, tokens, depth), f32(heads, depth, tokens))
    yield op("MatMul", f32(n(4, 5000), 4, 4), f32(n(4, 5000), 4, 4))
    yield op("MatMul", f32(n(16, 50000), 3), f32(3, 3))
    yield op("MatMul", f16(m, k), const(f16(k, k)))
    for dtype in (f64, i32):
        yield op("MatMul", dtype(m, 2 * m), dtype(2 * m, m))
    yield op("Gemm", f32(m, k), const(f32(k, k)), const(f32(k)), transB=1)
    yield op("Gemm", f32(1, k), const(f32(n(10, 1000), k)), const(f32(n(10, 1000))), transB=1)
    yield op("Gemm", f32(k, m), f32(k, m), f32(m, m), transA=1, alpha=0.5, beta=2.0)
    yield op("com.microsoft.FusedGemm", f32(m, k), const(f32(k, k)), const(f32(k)), activation="Relu")

    q, side = f32(1, heads, tokens, depth), n(4, 40)
    yield op("com.microsoft.FusedMatMul", q, q, transB=1, alpha=0.125)
    yield op("Einsum", q, q, equation="bhid,bhjd->bhij")
    yield op("Einsum", f32(1, heads, tokens, tokens), q, equation="bhij,bhjd->bihd")
    yield op("Einsum", f32(1, m, k), const(f32(k, heads, depth)), equation="bsd,dhk->bshk")
    yield op("Einsum", f32(1, n(4, 100), 2 * m), f32(1, 2 * m, side, side), equation="bqc,bchw->bqhw")
    yield op("Einsum", f32(heads, 14, 14, depth), f32(14, 14, depth), equation="bhwc,hkc->bhwk")
    yield op("Einsum", f32(n(8, 4096)), f32(depth), equation="i,j->ij")
    yield op("Einsum", f32(4 * m, k), f32(4 * m, k), equation="bd,bd->b")
    yield op("Einsum", f32(heads, tokens, tokens), equation="bij->bji")
    yield op("Einsum", f32(m, k), f32(k, m), f32(m, m), equation="ij,jk,kl->il")
    yield op("Det", f32(n(1, 2000), 3, 3))
    yield op("Det", f32(n(1, 16), n(4, 32), n(4, 32)))
