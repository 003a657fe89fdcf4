"""Checks the graphs of a range of seeds, or prints one."""

import argparse
import sys

import numpy as np
import onnx.printer

import tercel

from .compare import check_seed, generate

parser = argparse.ArgumentParser(prog="python -m random_graphs", description=__doc__)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=20_000, help="how many seeds to check")
parser.add_argument(
    "--show", type=int, metavar="SEED", help="print the graph of this seed and check it alone"
)
parser.add_argument("--strained", action="store_true", help="strain the memory plan")
options = parser.parse_args()
np.set_printoptions(threshold=24, edgeitems=2)

if options.show is not None:
    graph, outputs = generate(options.show, options.strained)
    model = graph.model(outputs)
    for weight in model.graph.initializer:
        if len(weight.raw_data) > 64:
            weight.ClearField("raw_data")
    print(onnx.printer.to_text(model.graph), flush=True)
    options.first, options.count = options.show, 1

failures = 0
for seed in range(options.first, options.first + options.count):
    try:
        check_seed(seed, strained=options.strained)
    except (AssertionError, tercel.TercelError) as error:
        failures += 1
        print(f"FAILED {seed}: {error}", flush=True)
print(f"{options.count - failures} of {options.count} graphs agree")
sys.exit(failures > 0)
