"""Strings, and the operators of ai.onnx.ml."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from bench.ops.case import Case, Cases, Input, Pick, f32, graph, i64, op
from bench.store import Array

WORDS = [f"{'wordiness'[: 2 + i % 7]}{i}" for i in range(1000)]


def words(*shape: int, choices: int = len(WORDS), each: int = 1) -> Input:
    """Strings of `each` words."""

    def make(random: np.random.Generator) -> Array:
        picks = random.integers(choices, size=(np.prod(shape), each))
        return np.array([" ".join(WORDS[i] for i in row) for row in picks], object).reshape(shape)

    return Input(f"string{list(shape)}".replace(" ", ""), make)


def ml(name: str, *inputs: Any, **attributes: Any) -> Case:
    return op(f"ai.onnx.ml.{name}", *inputs, **attributes)


def numbers(count: int) -> list[float]:
    return list(map(float, np.random.default_rng(count).normal(0, 0.3, count)))


def text(n: Pick) -> Cases:
    count, lines = n((4, 1), (5000, 250))
    tokens, sentences = words(count), words(lines, each=20)
    yield op("StringConcat", tokens, tokens)
    yield op("StringNormalizer", tokens, case_change_action="UPPER", locale="C.UTF-8")
    yield op("StringNormalizer", tokens, stopwords=WORDS[:100], case_change_action="LOWER", locale="C.UTF-8")
    yield op("StringSplit", sentences, outputs=2)
    yield op("StringSplit", sentences, outputs=2, delimiter=" ")
    yield op("RegexFullMatch", tokens, pattern=r"wor\w*[0-4]")
    settings: dict[str, Any] = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    yield op("com.microsoft.Tokenizer", sentences, tokenexp="[a-zA-Z0-9_]+", **settings)
    yield op("com.microsoft.Tokenizer", sentences, separators=[" ", ","], **settings)
    settings = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0}
    settings |= {"ngram_counts": [0, 500], "ngram_indexes": list(range(750))}
    yield op("TfIdfVectorizer", words(lines, 20), pool_strings=WORDS, **settings)
    yield op("TfIdfVectorizer", i64(lines, 100, high=1000), pool_int64s=list(range(1000)), **settings)


def features(n: Pick) -> Cases:
    rows, width = n((1, 8), (10000, 32))
    x, ids, codes = f32(rows, width), i64(rows, high=1000), list(range(1000))
    yield ml("ArrayFeatureExtractor", x, list(range(0, width, 2)))
    yield ml("ArrayFeatureExtractor", f32(1000), ids)
    yield ml("Binarizer", x)
    yield ml("FeatureVectorizer", x, x, inputdimensions=[width, width])
    yield ml("Imputer", x, imputed_value_floats=numbers(width), replaced_value_float=np.nan)
    yield ml("Scaler", x, offset=numbers(width), scale=numbers(width))
    yield ml("Normalizer", x, norm="L2")
    yield ml("Normalizer", f32(rows, 3, high=1), norm="L1")
    yield ml("CategoryMapper", words(rows), cats_strings=WORDS, cats_int64s=codes)
    yield ml("LabelEncoder", words(rows), keys_strings=WORDS, values_int64s=codes)
    yield ml("LabelEncoder", ids, keys_int64s=codes, values_strings=WORDS)
    yield ml("LabelEncoder", ids, keys_int64s=codes, values_floats=numbers(1000))
    yield ml("OneHotEncoder", words(rows, 1, choices=width), cats_strings=WORDS[:width])
    yield ml("OneHotEncoder", i64(rows, 1, high=width), cats_int64s=codes[:width])
    yield ml("ZipMap", f32(rows, 2), classlabels_int64s=[0, 1])
    yield ml("ZipMap", f32(rows // 10 + 1, 10), classlabels_strings=WORDS[:10])
    size = n(4, 1000)
    yield graph(
        "ai.onnx.ml.DictVectorizer",
        "",
        "g (map(string, float) x) => (y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["
        + ", ".join(f'"{word}"' for word in WORDS)
        + "]>(x) }",
        x=Input(f"{size} entries", lambda _: dict.fromkeys(WORDS[:size], 1.0)),
    )
    yield graph(
        "ai.onnx.ml.CastMap",
        "",
        "g (map(int64, float) x) => (y) { y = ai.onnx.ml.CastMap(x) }",
        x=Input(f"{size} entries", lambda _: dict.fromkeys(range(size), 1.0)),
    )


def forests(x: Input, width: int, trees: int, depth: int = 6) -> Cases:
    """Full trees, whose node i has the children 2i + 1 and 2i + 2."""
    splits = 2**depth - 1
    tree, node = np.divmod(np.arange(trees * (2 * splits + 1)), 2 * splits + 1)
    is_split, feature = node < splits, np.random.default_rng(0).integers(width, size=len(node))
    nodes = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": feature,
        "nodes_values": numbers(len(node)),
        "nodes_modes": np.where(is_split, "BRANCH_LEQ", "LEAF").tolist(),
        "nodes_truenodeids": (2 * node + 1) * is_split,
        "nodes_falsenodeids": (2 * node + 2) * is_split,
    }
    values = numbers(trees * (splits + 1))

    def leaves(prefix: str, targets: int) -> dict[str, Any]:
        lists = {"treeids": tree[~is_split], "nodeids": node[~is_split], "ids": tree[~is_split] % targets}
        return {f"{prefix}_{key}": value for key, value in (lists | {"weights": values}).items()} | nodes

    yield ml("TreeEnsembleRegressor", x, n_targets=1, **leaves("target", 1))
    classes = {"classlabels_int64s": [0, 1, 2], "post_transform": "SOFTMAX"}
    yield ml("TreeEnsembleClassifier", x, outputs=2, **classes, **leaves("class", 3))
    children = {}
    for side, step in (("true", 1), ("false", 2)):
        child, first = 2 * node[is_split] + step, tree[is_split] * splits
        children[f"nodes_{side}leafs"] = (child >= splits).astype(int)
        children[f"nodes_{side}nodeids"] = first + child + (child >= splits) * (tree[is_split] - splits)
    count = trees * splits
    yield ml(
        "TreeEnsemble",
        x,
        opset=5,
        n_targets=1,
        tree_roots=range(0, count, splits),
        nodes_featureids=feature[is_split],
        nodes_splits=helper.make_tensor("", 1, [count], numbers(count)),
        nodes_modes=numpy_helper.from_array(np.zeros(count, np.uint8)),
        leaf_targetids=[0] * len(values),
        leaf_weights=helper.make_tensor("", 1, [len(values)], values),
        **children,
    )


def predictors(n: Pick) -> Cases:
    rows, width, vectors = n((1, 8, 30), (1000, 32, 300))
    x, many = f32(rows, width), f32(n(1, 10000), width)
    yield ml("LinearRegressor", many, coefficients=numbers(width), intercepts=[0.5])
    linear = {"coefficients": numbers(3 * width), "intercepts": numbers(3), "classlabels_ints": [0, 1, 2]}
    yield ml("LinearClassifier", many, outputs=2, post_transform="SOFTMAX", **linear)
    machine = {"kernel_type": "RBF", "kernel_params": [0.05, 0.0, 3.0]}
    machine |= {"support_vectors": numbers(vectors * width)}
    yield ml("SVMRegressor", x, n_supports=vectors, coefficients=numbers(vectors), rho=[0.1], **machine)
    machine |= {"vectors_per_class": [vectors // 3] * 3, "classlabels_ints": [0, 1, 2], "rho": numbers(3)}
    yield ml("SVMClassifier", x, outputs=2, coefficients=numbers(2 * vectors), **machine)
    yield from forests(x, width, n(10, 100))


def cases(n: Pick) -> Cases:
    for part in (text, features, predictors):
        yield from part(n)
