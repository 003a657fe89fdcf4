"""How the time and memory of a load grow with a model's size. Each should stay level, per unit."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

HEADER = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 5]> g (float[1,{width}] v0) => ({output})
    <float[2] c = {{0.5, 2}}, float[2,2] w = {{0, 1, 1, 0}}> {{ {nodes} }}"""

# In a process of its own, so that its peak of memory is this model's.
MEASURE = """
import json, sys, time, numpy, tercel
def kilobytes(field):
    return int(next(line for line in open("/proc/self/status") if line.startswith(field)).split()[1])
before, start = kilobytes("VmRSS"), time.process_time()
session = tercel.InferenceSession(sys.argv[1])
loaded = time.process_time()
session.run(None, {"v0": numpy.ones(session.get_inputs()[0].shape, numpy.float32)})
ran = time.process_time()
print(json.dumps([loaded - start, ran - loaded, kilobytes("VmHWM") - before, kilobytes("VmRSS") - before]))
"""

Maker = Callable[[int, Path], onnx.ModelProto]


def parse(nodes: str, output: str = "y", width: int = 2) -> onnx.ModelProto:
    return onnx.parser.parse_model(HEADER.format(nodes=nodes, output=output, width=width))


def steps(count: int, step: str, width: int = 2) -> onnx.ModelProto:
    """In `step`, {x} is the value so far, {y} the next and {i} the step's number."""
    nodes = " ".join(step.format(x=f"v{i}", y=f"v{i + 1}", i=i) for i in range(count))
    return parse(nodes, f"v{count}", width)


def chain(step: str) -> Maker:
    return lambda count, _: steps(count // step.count(" = "), step)


def fan(count: int, _: Path) -> onnx.ModelProto:
    nodes = " ".join(f"p{i} = LeakyRelu<alpha = {i}.5>(v0)" for i in range(count))
    return parse(f"{nodes} y = Concat<axis = 1>({','.join(f'p{i}' for i in range(count))})")


def forest(count: int, _: Path) -> onnx.ModelProto:
    """Full trees of 64 leaves, on 100 features."""
    splits, features, random = 63, 100, np.random.default_rng(0)
    trees, places = np.divmod(np.arange(count * splits), splits)
    model = parse("y = ai.onnx.ml.TreeEnsemble<n_targets = 1>(v0)", width=features)
    attributes = {
        "tree_roots": list(range(0, count * splits, splits)),
        "nodes_featureids": random.integers(features, size=len(places)).tolist(),
        "nodes_modes": numpy_helper.from_array(np.zeros(len(places), np.uint8)),
        "nodes_splits": numpy_helper.from_array(random.integers(250, size=len(places)).astype(np.float32)),
        "leaf_targetids": [0] * count * (splits + 1),
        "leaf_weights": numpy_helper.from_array(random.random(count * (splits + 1), np.float32)),
    }
    for side, children in ("true", 2 * places + 1), ("false", 2 * places + 2):
        is_leaf = children >= splits
        links = np.where(is_leaf, trees * (splits + 1) + children - splits, trees * splits + children)
        attributes[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
        attributes[f"nodes_{side}nodeids"] = links.tolist()
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    return model


def dense_layers(megabytes: int, folder: Path) -> onnx.ModelProto:
    """Square products of 64 MiB each, whose weights are in one external file."""
    side = 4096
    model = steps(megabytes // 64, "p{i} = MatMul({x}, w{i}) {y} = Tanh(p{i})", side)
    weights = np.random.default_rng(0).standard_normal((side, side), np.float32) / 64
    with (folder / "weights").open("wb") as file:
        for i in range(megabytes // 64):
            tensor = model.graph.initializer.add(name=f"w{i}", dims=weights.shape, data_type=1)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in ("location", "weights"), ("offset", file.tell()), ("length", weights.nbytes):
                tensor.external_data.add(key=key, value=str(value))
            file.write(weights.data)
    return model


NODES = ("nodes", [10_000, 100_000])
BRANCH = """s{i} = ReduceSum<keepdims = 0>({x}) b{i} = IsNaN(s{i}) {y} = If(b{i}) <
    then_branch=t () => (n) {{ n = Neg({x}) }}, else_branch=e () => (a) {{ a = Sin({x}) }}>"""
CASES: dict[str, tuple[Maker, str, list[int]]] = {
    "a chain": (chain("{y} = Sin({x})"), *NODES),
    "sums with one constant": (chain("{y} = Add({x}, c)"), *NODES),
    "products with one weight": (chain("{y} = Gemm({x}, w, c)"), *NODES),
    "residual blocks": (chain("p{i} = MatMul({x}, w) s{i} = Add(p{i}, {x}) {y} = Softmax(s{i})"), *NODES),
    "views and shapes": (
        chain("s{i} = Shape({x}) t{i} = Transpose({x}) r{i} = Reshape(t{i}, s{i}) {y} = Max(r{i}, v0)"),
        *NODES,
    ),
    "branches": (chain(BRANCH), *NODES),
    "one input into one Concat": (fan, *NODES),
    "trees": (forest, "trees", [1000, 10_000]),
    "weights": (dense_layers, "MiB", [512, 4096]),
}


def measure(make: Maker, count: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        path.write_bytes(make(count, path.parent).SerializeToString())
        figures: list[float] = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, path]))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    words = parser.parse_args().words or [""]
    print(
        "| model | size | load, CPU s | first run, CPU s | peak, MiB | kept, MiB | µs a unit | KiB a unit |"
    )
    print("| --- " * 8 + "|")
    for name, (make, unit, counts) in CASES.items():
        for count in counts if any(word in name for word in words) else []:
            load, run, peak, kept = measure(make, count)
            print(
                f"| {name} | {count:,} {unit} | {load:.3f} | {run:.3f} | {peak / 1024:.0f} "
                f"| {kept / 1024:.0f} | {(load + run) / count * 1e6:.1f} | {peak / count:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
