"""Each composite is recognised, and its near matches are not. The fixture checks the results of both."""

import numpy as np
import pytest

f32 = np.float32


def ints(*values):
    return np.array(values, np.int64)


NUMBERS = {
    name: f32(value)
    for name, value in dict(
        zero=0,
        half=0.5,
        one=1,
        two=2,
        three=3,
        six=6,
        root2=2**0.5,
        cubic=0.044715,
        outer=0.7978846,
        quick=1.702,
        eps=1e-3,
    ).items()
}
GELU = "a = Div(x, root2) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)"
TANH_GELU = """a = Pow(x, three) b = Mul(cubic, a) c = Add(x, b) d = Mul(c, outer) e = Tanh(d)
               f = Add(one, e) h = Mul(half, x) y = Mul(h, f)"""
HARD_SWISH = "a = Add(x, three) b = Clip(a, zero, six) c = Mul(x, b) y = Div(c, six)"
SOFTMAX = "m = ReduceMax(x, last) a = Sub(x, m) e = Exp(a) s = ReduceSum(e, sums) y = Div(e, s)"
CENTRE = "m = ReduceMean(x, means) d = Sub(x, m) "
RMS = "p = Pow(d, two) v = ReduceMean(p, last) e = Add(v, eps) r = Sqrt(e) n = Div(d, r) s = Mul(gain, n) "
LAYER_NORM = CENTRE + RMS + "y = Add(s, bias)"


def formula(optimized, body, shape=(4, 4, 4), **changes):
    axes = {"last": ints(-1), "sums": ints(-1), "means": ints(-1)}
    arrays = {**NUMBERS, **axes, "gain": shape[-1:], "bias": shape[-1:], **changes}
    return optimized(f"g (float{list(shape)} x) => (y) {{ {body} }}", x=shape, **arrays)


@pytest.mark.parametrize("shape", [(5,), (2, 3, 5), (0, 5)])
@pytest.mark.parametrize(
    ("body", "composite"),
    [
        (GELU, "Gelu"),
        (TANH_GELU, "Gelu"),
        ("s = Sigmoid(x) y = Mul(s, x)", "Swish"),
        ("a = Mul(x, quick) s = Sigmoid(a) y = Mul(x, s)", "Swish"),
        ("a = Softplus(x) t = Tanh(a) y = Mul(x, t)", "Mish"),
        (HARD_SWISH, "HardSwish"),
        ("s = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, s)", "HardSwish"),
        (SOFTMAX, "Softmax"),
        (LAYER_NORM, "LayerNormalization"),
        ("d = Identity(x) " + RMS + "y = Identity(s)", "RMSNormalization"),
    ],
)
def test_recognised(optimized, body, composite, shape):
    assert formula(optimized, body, shape) == composite


@pytest.mark.parametrize(
    ("body", "changes", "composite"),
    [
        (GELU, {"root2": f32(1.4)}, "Gelu"),
        (GELU, {"half": f32(0.25)}, "Gelu"),
        (GELU, {"one": np.ones((1, 1, 1, 1), f32)}, "Gelu"),
        (GELU, {"half": f32([0.5, 0.5, 0.5, 1])}, "Gelu"),
        (TANH_GELU, {"three": f32(2)}, "Gelu"),
        ("n = Neg(x) s = Sigmoid(x) y = Mul(s, n)", {}, "Swish"),
        ("s = Sigmoid(x) y = Div(x, s)", {}, "Swish"),
        (HARD_SWISH, {"zero": f32(-1)}, "HardSwish"),
        ("s = HardSigmoid(x) y = Mul(x, s)", {}, "HardSwish"),
        (SOFTMAX, {"sums": ints(0)}, "Softmax"),
        (SOFTMAX.replace("ReduceSum", "ReduceSum<keepdims=0>"), {}, "Softmax"),
        (LAYER_NORM, {"means": ints(1)}, "LayerNormalization"),
        (LAYER_NORM, {"means": ints(0, 2), "last": ints(0, 2)}, "LayerNormalization"),
    ],
)
def test_near_match(optimized, body, changes, composite):
    assert composite not in formula(optimized, body, **changes).split()


def test_layer_norm_takes_only_a_gain_along_its_own_axis(optimized):
    assert formula(optimized, LAYER_NORM, gain=(4, 1)) == "LayerNormalization Mul Add"
    across = formula(optimized, LAYER_NORM, means=ints(1), last=ints(1), gain=(4, 1), bias=(4, 1))
    assert across == "Transpose LayerNormalization Transpose"


def test_group_norm(optimized):
    text = """g (float[N, 6, H, W] x) => (y) {
        a = Reshape(x, groups) b = InstanceNormalization(a, s, t) z = Shape(x)
        c = Reshape(b, z) d = Mul(c, gain) y = Add(d, bias) }"""
    arrays = {"x": (2, 6, 3, 4), "s": (3,), "t": (3,), "gain": (6, 1, 1), "bias": (6, 1, 1)}
    assert optimized(text, groups=ints(0, 3, -1), **arrays) == "GroupNormalization"
    assert "InstanceNormalization" in optimized(text, groups=ints(1, 3, -1), **arrays)


SCORES = "t = Transpose<perm=[0, 2, 1]>(k) s = MatMul(q, t) "
GUARD = "w = Softmax(b) n = IsNaN(w) p = Where(n, zero, w) y = MatMul(p, v)"


def attention(optimized, body, outputs="y", queries=5, **arrays):
    inputs = f"float[2, {queries}, 4] q, float[2, 5, 4] k, float[2, 5, 5] v"
    return optimized(
        f"g ({inputs}) => ({outputs}) {{ {body} }}",
        q=(2, queries, 4),
        k=(2, 5, 4),
        v=(2, 5, 5),
        **{**NUMBERS, **arrays},
    )


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (SCORES + "a = Div(s, two) b = Add(mask, a) p = Softmax(b) y = MatMul(p, v)", "Attention"),
        (
            "t = Transpose<perm=[0, 2, 1]>(k) a = Mul(q, half) c = Mul(t, half) "
            "s = MatMul(a, c) b = Add(s, mask) " + GUARD,
            "Attention",
        ),
        (
            SCORES + "p = Softmax(s) u = Transpose<perm=[0, 2, 1]>(p) y = MatMul(v, u)",
            "Transpose Attention Transpose",
        ),
        (SCORES + "p = Softmax<axis=1>(s) y = MatMul(p, v)", "Transpose MatMul Softmax MatMul"),
        (SCORES + "p = Softmax(s) y = MatMul(v, p)", "Transpose MatMul Softmax MatMul"),
        (
            SCORES + "a = Add(s, mask) b = Mul(a, two) p = Softmax(b) y = MatMul(p, v)",
            "Transpose MatMul Add Mul Softmax MatMul",
        ),
        (
            SCORES + "b = Add(s, mask) " + GUARD.replace("zero", "one"),
            "Transpose MatMul Add Softmax IsNaN Where MatMul",
        ),
    ],
)
def test_attention(optimized, body, left):
    mask = np.triu(np.full((5, 5), -np.inf, f32))  # Hides every key from the first query.
    assert attention(optimized, body, mask=mask) == left


def test_attention_whose_weights_are_an_output_is_left(optimized):
    assert "Attention" not in attention(optimized, SCORES + "p = Softmax(s) y = MatMul(p, v)", "y, p")


def test_attention_whose_bias_enlarges_the_scores(optimized):
    body = SCORES + "b = Add(s, mask) p = Softmax(b) y = MatMul(p, v)"
    assert attention(optimized, body, queries=1, mask=(3, 1, 7, 5)) == "Expand Attention"


def test_an_old_softmax_that_flattens_is_no_attention(optimized):
    assert "Attention" not in attention(optimized, SCORES + "p = Softmax(s) y = MatMul(p, v)", opset=11)


STATISTICS = {"s": (4,), "t": (4,), "m": (4,), "v": f32([1, 2, 0.5, 3])}


@pytest.mark.parametrize(
    ("layer", "x", "w"),
    [
        ("Conv<group=2>", (2, 4, 4, 4), (4, 2, 1, 1)),
        ("ConvTranspose<group=2>", (2, 6, 3, 3), (6, 2, 2, 2)),
        ("Gemm<alpha=0.5, beta=-2.0>", (4, 3), (3, 4)),
        ("Gemm<transB=1>", (4, 3), (4, 3)),
    ],
)
def test_channel_constants_fold_into_weights(optimized, layer, x, w):
    body = f"a = {layer}(x, w, b) n = BatchNormalization(a, s, t, m, v) y = Mul(k, n)"
    text = f"g (float{list(x)} x) => (y) {{ {body} }}"
    name = layer.split("<")[0]
    along, across = ((4, 1, 1), (4,)) if len(x) == 4 else ((4,), (4, 1))
    arrays = {"x": x, "w": w, "b": (4,), **STATISTICS}
    assert optimized(text, k=along, **arrays) == name
    assert optimized(text, k=across, **arrays) == f"{name} Mul"
    assert optimized(text.replace("(y)", "(y, a)"), k=along, **arrays) == f"{name} Mul Add"


def test_constants_that_cancel_keep_their_order(optimized):
    text = "g (float[2, 3] x) => (y) { a = Gemm(x, w) b = Add(a, big) y = Sub(b, big) }"
    assert optimized(text, x=(2, 3), w=(3, 4), big=f32(12582912)) == "Gemm Add Sub"


@pytest.mark.parametrize(
    ("body", "pads", "left"),
    [
        ("a = Pad(x, p) y = Conv<pads=[1, 0, 0, 1]>(a, w)", (0, 0, 1, 2, 0, 0, 3, 0), "Conv"),
        ("a = Pad(x, p, one) y = Conv(a, w)", (0, 0, 1, 1, 0, 0, 1, 1), "Pad Conv"),
        ('a = Pad<mode="edge">(x, p) y = Conv(a, w)', (0, 0, 1, 1, 0, 0, 1, 1), "Pad Conv"),
        ('a = Pad(x, p) y = Conv<auto_pad="SAME_UPPER">(a, w)', (0, 0, 1, 1, 0, 0, 1, 1), "Pad Conv"),
        ("a = Pad(x, p) y = Conv(a, w)", (1, 0, 1, 1, 0, 0, 1, 1), "Pad Conv"),
        ("a = Pad(x, p) y = Conv(a, w)", (0, 0, -1, 1, 0, 0, 1, 1), "Pad Conv"),
        ("a = Pad(x, p) y = MaxPool<kernel_shape=[2, 2]>(a)", (0, 0, 1, 1, 0, 0, 1, 1), "Pad MaxPool"),
    ],
)
def test_only_zeros_fold_into_a_convolution(optimized, body, pads, left):
    text = f"g (float[1, 2, 5, 5] x) => (y) {{ {body} }}"
    assert optimized(text, x=(1, 2, 5, 5), w=(3, 2, 3, 3), p=ints(*pads), one=f32(1)) == left
