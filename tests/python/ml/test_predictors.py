"""Trees, linear models and SVMs: the fast kernels against the reference path, at each instruction set."""

import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import numpy_helper
from support import assert_same, check, load, node_model, run, run_ort, run_reference

import tercel

TINY = np.finfo(np.float32).smallest_subnormal
EXTREMES = np.array([0, -0.0, TINY, -TINY, 3.4028235e38, -3.4028235e38, np.inf, -np.inf, np.nan], np.float32)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
MEMBER = len(MODES)
ROW_COUNTS = [0, 1, 5, 17, 70, 1100]


def ml_model(op, rows, outputs=1, version=3, **attributes):
    opset = {"": 20, "ai.onnx.ml": version}
    return node_model(
        op, [rows], outputs=outputs, symbolic=True, domain="ai.onnx.ml", opset=opset, **attributes
    )[0]


class RandomForest:
    """Its thresholds and its rows come from one pool, so that many fall on a threshold or next to it."""

    def __init__(self, seed, *, mode_count, mixes_targets):
        self.rng = rng = np.random.default_rng(seed)
        self.features, self.targets = rng.choice([1, 3, 19, 70]), int(rng.choice([1, 3, 6]))
        self.pool = np.concatenate([EXTREMES, rng.normal(size=rng.choice([3, 40, 900])).astype(np.float32)])
        self.mode_count, self.mixes_targets = mode_count, mixes_targets
        self.splits, self.leaves = [], []
        sizes = rng.choice([1, 2, 7, 31, 64, 130, 255, 256, 257, 600], rng.integers(1, 20))
        self.roots = [self.grow(max(size, 2), rng.integers(self.targets)) for size in sizes]

    def grow(self, leaves, target):
        """Returns the index of a split, or the complement of a leaf's."""
        rng = self.rng
        if leaves == 1:
            self.leaves.append(
                (rng.integers(self.targets) if self.mixes_targets else target, np.float32(rng.normal()))
            )
            return -len(self.leaves)
        share = rng.integers(1, leaves)
        if_true, if_false = self.grow(share, target), self.grow(leaves - share, target)
        feature, mode = rng.integers(self.features), rng.integers(self.mode_count)
        # Exporters spell a set of categories as a chain of equality tests that share a branch.
        for _ in range(rng.integers(1, 4) if mode == MODES.index("BRANCH_EQ") else 1):
            self.splits.append(
                (feature, mode, self.pool[rng.integers(len(self.pool))], if_true, if_false, rng.integers(2))
            )
            if_false = len(self.splits) - 1
        return if_false

    def rows(self, count):
        rows = self.rng.choice(self.pool, (count, self.features))
        with np.errstate(over="ignore"):
            return np.where(
                self.rng.random(rows.shape) < 0.7,
                rows,
                np.nextafter(rows, self.rng.choice(EXTREMES[6:8], rows.shape)),
            )

    def columns(self):
        return [
            np.array(column) for column in (*zip(*self.splits, strict=True), *zip(*self.leaves, strict=True))
        ]

    def indexed(self, **attributes):
        features, modes, thresholds, if_true, if_false, missing, targets, weights = self.columns()
        numbers = self.pool[~np.isnan(self.pool)]
        sets = [
            [*self.rng.choice(numbers, self.rng.integers(1, 6)), np.nan] for mode in modes if mode == MEMBER
        ]
        for side, links in (("true", if_true), ("false", if_false)):
            attributes[f"nodes_{side}nodeids"] = np.where(links < 0, ~links, links).tolist()
            attributes[f"nodes_{side}leafs"] = (links < 0).astype(int).tolist()
        return ml_model(
            "TreeEnsemble",
            self.rows(1),
            version=5,
            n_targets=self.targets,
            tree_roots=self.roots,
            nodes_featureids=features.tolist(),
            nodes_modes=numpy_helper.from_array(modes.astype(np.uint8)),
            nodes_splits=numpy_helper.from_array(thresholds),
            nodes_missing_value_tracks_true=missing.tolist(),
            membership_values=numpy_helper.from_array(np.concatenate(sets, dtype=np.float32))
            if sets
            else None,
            leaf_targetids=targets.tolist(),
            leaf_weights=numpy_helper.from_array(weights),
            **attributes,
        )

    def listed_with_double_thresholds(self):
        """The older form, with nodes in no order and thresholds that lie between floats."""
        features, modes, thresholds, if_true, if_false, missing, targets, weights = self.columns()
        thresholds = thresholds.astype(np.float64) * self.rng.choice([1, 1 + 1e-9, 1 - 1e-9], len(thresholds))
        trees = np.searchsorted(self.roots, np.arange(len(features)))
        leaf_trees = np.zeros(len(weights), int)
        for links in (if_true, if_false):
            leaf_trees[~links[links < 0]] = trees[links < 0]
        leaf_ids = ~np.arange(len(weights))
        order = self.rng.permutation(len(features) + len(weights))

        def column(of_splits, of_leaves=0):
            return np.concatenate([of_splits, np.broadcast_to(of_leaves, len(weights))])[order].tolist()

        return ml_model(
            "TreeEnsembleRegressor",
            self.rows(1),
            n_targets=self.targets,
            base_values=self.rng.normal(size=self.targets).tolist(),
            nodes_treeids=column(trees, leaf_trees),
            nodes_nodeids=column(np.arange(len(features)), leaf_ids),
            nodes_featureids=column(features),
            nodes_modes=column(np.array(MODES)[modes], "LEAF"),
            nodes_values_as_tensor=numpy_helper.from_array(np.array(column(thresholds))),
            nodes_truenodeids=column(if_true),
            nodes_falsenodeids=column(if_false),
            nodes_missing_value_tracks_true=column(missing),
            target_treeids=leaf_trees.tolist(),
            target_nodeids=leaf_ids.tolist(),
            target_ids=targets.tolist(),
            target_weights=weights.tolist(),
        )


def assert_vectorized(model, feeds, tmp_path):
    session = load(model, enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    session.run(None, feeds)
    with open(session.end_profiling()) as profile:
        assert "vectorized" in profile.read()


@pytest.mark.parametrize("seed", range(12))
def test_fast_forests_give_the_same_bits(seed, tmp_path):
    forest = RandomForest(seed, mode_count=[1, MEMBER, MEMBER + 1][seed % 3], mixes_targets=seed % 4 == 0)
    model = (
        forest.listed_with_double_thresholds()
        if seed % 3 == 1
        else forest.indexed(aggregate_function=seed % 2)
    )
    plain, sessions = load(model, False), [load(model, intra_op_num_threads=threads) for threads in (1, 3)]
    for count in ROW_COUNTS:
        feeds = {"x0": forest.rows(count)}
        for session in sessions:
            assert_same(session.run(None, feeds), plain.run(None, feeds), rtol=0, atol=0)
    assert_vectorized(model, feeds, tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_fast_vector_models(seed, tmp_path):
    rng = np.random.default_rng(seed)
    features, classes = int(rng.choice([1, 7, 16, 50])), int(rng.choice([2, 3, 9]))

    def numbers(count):
        return (rng.normal(size=count) / 4).tolist()

    counts, pairs = rng.integers(1, 30, classes).tolist(), classes * (classes - 1) // 2
    rows = rng.normal(size=(ROW_COUNTS[1 + seed % 5], features)).astype(np.float32)
    kernel = {"kernel_type": ["LINEAR", "POLY", "RBF", "SIGMOID"][seed % 4], "kernel_params": [0.1, 0.5, 3.0]}
    support = {"support_vectors": numbers(sum(counts) * features), **kernel}
    linear = {"coefficients": numbers(classes * features), "intercepts": numbers(classes)}
    labels = {"classlabels_ints": list(range(classes)), "outputs": 2}
    for model in (
        ml_model("LinearRegressor", rows, targets=classes, **linear),
        ml_model("LinearClassifier", rows, post_transform="SOFTMAX", **labels, **linear),
        ml_model(
            "SVMRegressor",
            rows,
            n_supports=sum(counts),
            coefficients=numbers(sum(counts)),
            rho=[0.5],
            **support,
        ),
        ml_model(
            "SVMClassifier",
            rows,
            vectors_per_class=counts,
            coefficients=numbers(sum(counts) * (classes - 1)),
            rho=numbers(pairs),
            **labels,
            **support,
        ),
    ):
        fast = check(model, {"x0": rows}, run_ort(model, {"x0": rows}))
        assert_same(
            run(model, {"x0": rows[-1:]}, intra_op_num_threads=1),
            [output[-1:] for output in fast],
            rtol=0,
            atol=0,
        )
        assert_vectorized(model, {"x0": rows}, tmp_path)


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_other_instruction_sets(isa):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", __file__, "-k", "test_fast"]
    result = subprocess.run(command, env=os.environ | {"TERCEL_ISA": isa}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("aggregate", range(4))
def test_aggregates_and_modes_are_onnxs(aggregate):
    forest = RandomForest(aggregate + 20, mode_count=MEMBER, mixes_targets=False)
    # ONNX's own code, against its specification, always sends NaN to the true branch of BRANCH_NEQ.
    forest.splits = [
        (*split[:-1], split[-1] | (split[1] == MODES.index("BRANCH_NEQ"))) for split in forest.splits
    ]
    model, feeds = forest.indexed(aggregate_function=aggregate), {"x0": forest.rows(10)}
    (expected,) = run_reference(model, feeds)
    expected[np.abs(expected) > 1e38] = 0  # No tree voted for these.
    check(model, feeds, expected)


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
VOTES = {
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [0.025, 0.5],
}
TWO_ROWS = np.array([[9, 0], [9, 1]], np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_input_types_and_probit(dtype):
    model = ml_model(
        "TreeEnsembleRegressor",
        TWO_ROWS.astype(dtype),
        n_targets=1,
        post_transform="PROBIT",
        **STUMP,
        **VOTES,
    )
    check(
        model, {"x0": TWO_ROWS.astype(dtype)}, np.array([[-1.959964], [0]], np.float32), rtol=1e-6, atol=1e-7
    )


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
def test_post_transforms(transform):
    attributes = {
        "coefficients": [1.0, 0, 0, 2, 0, 0],
        "intercepts": [-10.0, 0, 0],
        "classlabels_strings": ["a", "b", "c"],
    }
    model = ml_model("LinearClassifier", TWO_ROWS, 2, post_transform=transform, **attributes)
    check(model, {"x0": TWO_ROWS[1:]}, run_reference(model, {"x0": TWO_ROWS[1:]}))


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        ("LOGISTIC", [[0, 1], [0.5, 0.5], [np.nan, np.nan]]),
        ("SOFTMAX", [[0, 1], [0.5, 0.5], [np.nan, np.nan]]),
        ("SOFTMAX_ZERO", [[0, 1], [0.5, 0.5], [np.nan, np.nan]]),
    ],
)
def test_fast_transforms_of_extreme_scores(transform, expected):
    rows = np.array([[1e30], [0], [np.nan]], np.float32)
    model = ml_model("LinearRegressor", rows, targets=2, coefficients=[-1.0, 1.0], post_transform=transform)
    check(model, {"x0": rows}, np.array(expected, np.float32), atol=1e-30)


@pytest.mark.parametrize("trees", [10, 50, 200, 300])
def test_an_even_vote_goes_to_the_first_class(trees):
    attributes = {name: values * trees for name, values in STUMP.items()}
    attributes["nodes_treeids"] = np.repeat(np.arange(trees), 3).tolist()
    votes = {
        "class_treeids": list(range(trees)),
        "class_nodeids": [1, 2] * (trees // 2),
        "class_ids": [0] * trees,
    }
    model = ml_model(
        "TreeEnsembleClassifier",
        TWO_ROWS,
        2,
        classlabels_int64s=[4, 8],
        class_weights=[1 / trees] * trees,
        **attributes,
        **votes,
    )
    check(model, {"x0": TWO_ROWS}, [np.array([4, 4]), np.full((2, 2), 0.5, np.float32)], atol=1e-7)


@pytest.mark.parametrize("depth", [60, 5000])
def test_a_long_chain_of_shared_nodes(depth):
    """As a tree it would have 2 ** depth leaves."""
    following = [*range(1, depth + 1), 0]
    model = ml_model(
        "TreeEnsembleRegressor",
        TWO_ROWS,
        n_targets=1,
        nodes_treeids=[0] * (depth + 1),
        nodes_nodeids=list(range(depth + 1)),
        nodes_featureids=[1] * (depth + 1),
        nodes_modes=["BRANCH_LT"] * depth + ["LEAF"],
        nodes_values=[0.5] * (depth + 1),
        nodes_truenodeids=following,
        nodes_falsenodeids=following,
        **{"target_treeids": [0], "target_nodeids": [depth], "target_ids": [0], "target_weights": [2.0]},
    )
    check(model, {"x0": TWO_ROWS}, np.full((2, 1), 2, np.float32))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [-7, 0, 0]}, "tree 0 has no node -7"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes with the id 1"),
        ({"nodes_values": [0.5]}, '"nodes_values" has 1 entries, but needs 3'),
        ({"nodes_featureids": [2, 0, 0]}, "read 3 features"),
        ({"nodes_featureids": [-1, 0, 0]}, '"nodes_featureids" holds -1'),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "not a mode"),
        ({"target_ids": [0, 1]}, '"target_ids" holds 1'),
        ({"target_treeids": [0, 3]}, "tree 3 has no node 2"),
        ({"base_values": [1.0, 2.0]}, "2 base values for 1"),
    ],
)
def test_bad_trees(fault, message, optimize):
    model = ml_model("TreeEnsembleRegressor", TWO_ROWS, n_targets=1, **(STUMP | VOTES | fault))
    with pytest.raises(tercel.TercelError, match=message):
        run(model, {"x0": TWO_ROWS}, optimize)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("LinearRegressor", {"coefficients": [1.0] * 3}, "takes 3 features"),
        ("LinearRegressor", {"coefficients": [1.0] * 3, "targets": 2}, "do not make 2 vectors"),
        ("LinearClassifier", {"coefficients": [1.0] * 2}, "no class labels"),
        (
            "SVMRegressor",
            {"support_vectors": [1.0] * 4, "n_supports": 2, "coefficients": [1.0]},
            '"coefficients" has 1',
        ),
        ("SVMClassifier", {"vectors_per_class": [1], "classlabels_ints": [0, 1]}, "1 entries for 2 classes"),
    ],
)
def test_bad_vector_models(op, attributes, message, optimize):
    with pytest.raises(tercel.TercelError, match=message):
        run(ml_model(op, TWO_ROWS, **attributes), {"x0": TWO_ROWS}, optimize)
