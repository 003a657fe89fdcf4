"""Matrix products, Einsum and Det, against NumPy."""

import numpy as np
import pytest
from onnx import helper
from support import check, make_model, node_model, run

import tercel


def small_integers(rng, shape, dtype=np.float32):
    """Products of these are exact in any order."""
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.uint64])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ([3], [3]),
        ([3], [2, 3, 4]),
        ([2, 5, 3], [3]),
        ([2, 1, 7, 3], [3, 3, 260]),
        ([9, 4], [2, 4, 1]),
        ([2, 2, 0], [2, 0, 3]),
        ([0, 2, 3], [1, 3, 2]),
    ],
)
def test_matmul(left, right, dtype):
    rng = np.random.default_rng(0)
    a, b = small_integers(rng, left, dtype), small_integers(rng, right, dtype)
    check(*node_model("MatMul", [a, b], symbolic=True), a @ b)


@pytest.mark.parametrize("seed", range(32))
def test_gemm(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.float64, np.int64][seed % 3]
    a, b = small_integers(rng, [2, 5, 3][rng.integers(3) :], dtype), small_integers(rng, [3, 4], dtype)
    shape = (a @ b).shape
    c = small_integers(rng, [size if rng.random() < 0.6 else 1 for size in shape], dtype)
    swap_a, swap_b, alpha, beta = seed % 2, seed // 2 % 2, *rng.integers(-1, 3, 2).tolist()
    inputs = [a.swapaxes(-1, -2) if swap_a and a.ndim > 1 else a, b.T if swap_b else b, c]
    model = node_model("Gemm", inputs, transA=swap_a, transB=swap_b, alpha=float(alpha), beta=float(beta))
    check(*model, alpha * (a @ b) + beta * c)


def test_integer_products_are_exact():
    a, b = np.int64([[2**55 + 1, 1]]), np.int64([[3], [4]])
    check(*node_model("MatMul", [a, b]), a @ b)
    check(*node_model("Gemm", [a, b, np.int64([1])], alpha=2.0), 2 * (a @ b) + 1)


def einsum_model(equation, operands, declare):
    feeds = {f"x{i}": operand for i, operand in enumerate(operands)}
    node = helper.make_node("Einsum", list(feeds), ["y"], equation=equation)
    return make_model([node], {name: (x.dtype, declare(x)) for name, x in feeds.items()}, ["y"]), feeds


DECLARATIONS = [lambda x: x.shape, lambda x: [None] * x.ndim, lambda x: None]


@pytest.mark.parametrize("seed", range(60))
def test_random_einsum(seed):
    rng = np.random.default_rng(seed)
    sizes = {letter: rng.choice([1, 2, 3, 4, 0], p=[0.15, 0.3, 0.3, 0.22, 0.03]) for letter in "abcdE"}
    dtype = [np.float32, np.int64, np.float64, np.int8][seed % 4]
    dots = "..." if seed % 3 == 0 else ""
    terms, operands = [], []
    for _ in range(rng.integers(1, 4)):
        letters = "".join(rng.choice(list(sizes), rng.integers(0, 5), replace=seed % 5 == 0))
        split = rng.integers(len(letters) + 1)
        shape = [sizes[letter] for letter in letters]
        shape[split:split] = [rng.choice([1, 2]), 3] if dots else []
        terms.append(letters[:split] + dots + letters[split:])
        operands.append(small_integers(rng, shape, dtype))
    equation = ", ".join(terms)
    if seed % 7:
        kept = [
            letter for letter in rng.permutation(list(sizes)) if letter in equation and rng.random() < 0.5
        ]
        equation += "->" + "".join(kept) + dots
    for declare in DECLARATIONS:
        check(*einsum_model(equation, operands, declare), np.einsum(equation, *operands))


@pytest.mark.parametrize("declare", DECLARATIONS)
def test_summed_labels_that_broadcast(declare):
    a, b = np.float32([[1, 2, 3]]), np.float32([[4], [5], [7]])
    check(*einsum_model("ij,ij->", [a, b], declare), np.einsum("ij,ij->", a, b))


@pytest.mark.parametrize(
    "equation", ["ij", "i,j", "ij,j1", "i..j,jk", "ij,jk->ii", "ij,jk->z", "ij,ik", "ii,jk"]
)
def test_bad_equations(equation):
    with pytest.raises(tercel.TercelError, match="Einsum"):
        run(*node_model("Einsum", [np.zeros((2, 3)), np.zeros((3, 4))], equation=equation))


@pytest.mark.parametrize("size", [0, 1, 2, 7])
def test_det(size):
    x = small_integers(np.random.default_rng(0), (30, size, size), np.float64)
    check(*node_model("Det", [x]), np.linalg.det(x))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("MatMul", [np.zeros((2, 3)), np.zeros((4, 2))], "cannot multiply"),
        ("MatMul", [np.zeros(()), np.zeros(1)], "no matrix"),
        ("Gemm", [np.zeros((2, 3)), np.zeros((3, 2)), np.zeros(3)], "must broadcast"),
        ("GroupedMatMul", [np.zeros((1, 2)), np.zeros((2, 2, 2)), np.array([[2]])], "no group 2"),
        ("Det", [np.zeros((2, 3))], "square"),
    ],
)
def test_bad_input(op, inputs, message):
    with pytest.raises(tercel.TercelError, match=message):
        run(*node_model(op, inputs, symbolic=True))
