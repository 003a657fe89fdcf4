"""How the time of a load and a first run grows with a graph's size. Each should stay level, per node."""

import argparse
import time
from collections.abc import Callable

import onnx.parser

import tercel

HEADER = """<ir_version: 10, opset_import: ["": 21]> g (float[1,2] v0) => ({outputs})
    <float[2] c = {{0.5, 2}}, float[2,2] w = {{0, 1, 1, 0}}> {{ {nodes} }}"""


def chain(step: str) -> Callable[[int], str]:
    return lambda count: HEADER.format(
        outputs=f"v{count}", nodes=" ".join(f"v{i + 1} = {step.format(f'v{i}')}" for i in range(count))
    )


def fan(count: int) -> str:
    nodes = " ".join(f"p{i} = LeakyRelu<alpha = {i}.5>(v0)" for i in range(count))
    parts = ",".join(f"p{i}" for i in range(count))
    return HEADER.format(outputs="y", nodes=f"{nodes} y = Concat<axis = 1>({parts})")


GRAPHS = {
    "a chain": chain("Sin({})"),
    "sums with one constant": chain("Add({}, c)"),
    "products with one weight": chain("Gemm({}, w, c)"),
    "one input into one Concat": fan,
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
            print(f"{name:28}{count:9,} nodes {load:7.1f} + {run:5.1f}", flush=True)


if __name__ == "__main__":
    main()
