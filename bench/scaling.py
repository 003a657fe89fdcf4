"""How the time of a load and a first run grows with a graph's size. Each should stay level, per node."""

import argparse
import time
from collections.abc import Callable

import onnx.parser

import tercel

HEADER = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 5]> g (float[1,2] v0) => ({outputs})
    <float[2] c = {{0.5, 2}}, float[2,2] w = {{0, 1, 1, 0}}> {{ {nodes} }}"""


def chain(step: str) -> Callable[[int], str]:
    return lambda count: HEADER.format(
        outputs=f"v{count}", nodes=" ".join(f"v{i + 1} = {step.format(f'v{i}')}" for i in range(count))
    )


def fan(count: int) -> str:
    nodes = " ".join(f"p{i} = LeakyRelu<alpha = {i}.5>(v0)" for i in range(count))
    parts = ",".join(f"p{i}" for i in range(count))
    return HEADER.format(outputs="y", nodes=f"{nodes} y = Concat<axis = 1>({parts})")


def forest(count: int) -> str:
    """A tenth as many trees, of one branch and two leaves each."""
    trees = range(count // 10)
    lists = {
        "tree_roots": trees,
        "nodes_featureids": [tree % 2 for tree in trees],
        "nodes_truenodeids": [2 * tree for tree in trees],
        "nodes_falsenodeids": [2 * tree + 1 for tree in trees],
        "nodes_trueleafs": [1] * len(trees),
        "nodes_falseleafs": [1] * len(trees),
        "leaf_targetids": [0] * 2 * len(trees),
    }
    tensors = {
        "nodes_modes": ("uint8", [0] * len(trees)),
        "nodes_splits": ("float", list(trees)),
        "leaf_weights": ("float", list(range(2 * len(trees)))),
    }
    attributes = [f"{name} = {list(values)}" for name, values in lists.items()]
    attributes += [f"{name} = {kind}[{len(x)}] {{{str(x)[1:-1]}}}" for name, (kind, x) in tensors.items()]
    return HEADER.format(
        outputs="y", nodes=f"y = ai.onnx.ml.TreeEnsemble<n_targets = 1, {', '.join(attributes)}>(v0)"
    )


GRAPHS = {
    "a chain": chain("Sin({})"),
    "sums with one constant": chain("Add({}, c)"),
    "products with one weight": chain("Gemm({}, w, c)"),
    "one input into one Concat": fan,
    "a tree for every ten": forest,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000], help="numbers of nodes")
    counts = parser.parse_args().counts
    print("microseconds of CPU time per node, to load + to run once")
    for name, make in GRAPHS.items():
        for count in counts:
            data = onnx.parser.parse_model(make(count)).SerializeToString()
            start = time.process_time()
            session = tercel.InferenceSession(data)
            loaded = time.process_time()
            session.run(None, {"v0": [[1.0, 2.0]]})
            load, run = ((b - a) / count * 1e6 for a, b in [(start, loaded), (loaded, time.process_time())])
            print(f"{name:28}{count:9,} nodes {load:7.2f} + {run:5.2f}", flush=True)
            del session  # Or the next load would be charged for freeing it.


if __name__ == "__main__":
    main()
