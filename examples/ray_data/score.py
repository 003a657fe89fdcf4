"""Scores Parquet files with an ONNX model on a Ray cluster, and writes them again with a column an output.

    python score.py model.onnx INPUT OUTPUT --features age income balance

The cluster must be running (RAY_ADDRESS names it), with Tercel installed on each node. Each worker loads the
model once, and runs it on as many threads as Ray reserves for it.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import tercel

Columns = dict[str, NDArray[Any]]


class Scorer:
    def __init__(self, model: bytes, features: list[str], threads: int) -> None:
        options = tercel.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = tercel.InferenceSession(model, options)
        self.features = features

    def __call__(self, batch: Columns) -> Columns:
        names = [output.name for output in self.session.get_outputs()]
        rows = np.column_stack([batch[name] for name in self.features]).astype(np.float32)
        results = self.session.run(None, {self.session.get_inputs()[0].name: rows})
        # The prefix keeps an output such as "label" from replacing a column of the data.
        return batch | {f"model_{name}": result for name, result in zip(names, results, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="takes float32[rows,features], and gives tensors")
    parser.add_argument("input", help="a Parquet file, or a folder of them")
    parser.add_argument("output", help="a folder that does not exist yet")
    parser.add_argument("--features", nargs="+", required=True, help="the columns, in the model's order")
    parser.add_argument("--workers", type=int, default=64, help="at most")
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    options = parser.parse_args()

    ray.init(address="auto")
    scored = ray.data.read_parquet(options.input).map_batches(
        Scorer,
        # The model travels as bytes, so the nodes need no copy of its file.
        fn_constructor_args=(options.model.read_bytes(), options.features, options.threads),
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=options.workers),
        num_cpus=options.threads,
        batch_size=4096,
    )
    scored.write_parquet(options.output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
