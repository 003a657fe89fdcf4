"""Times a call through each of ONNX Runtime's native clients, on it and on Tercel."""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

from bench import export, store
from tests.clients import programs

TINY = '<ir_version: 10, opset_import: ["": 17]> tiny (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }'
ENGINES: tuple[programs.Engine, ...] = ("ort", "tercel")


def compare(client: str, model: Path, data: store.Array, seconds: float, turns: int) -> None:
    """Prints a row for each of the client's ways of running. The engines take turns."""
    program = programs.CLIENTS[client]()
    runs = [[program.run(engine, model, data, seconds) for engine in ENGINES] for _ in range(turns)]
    for way in runs[0][0]:
        ort, tercel = (statistics.median(turn[i][way][1] for turn in runs) * 1e6 for i in range(len(ENGINES)))
        print(
            f"| {model.stem} | {client} | `{way}` | {ort:.2f} | {tercel:.2f} | {ort / tercel:.2f}x |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.clients", description=__doc__)
    parser.add_argument("--clients", nargs="+", choices=programs.CLIENTS, default=list(programs.CLIENTS))
    parser.add_argument("--models", nargs="+", choices=["tiny", "yolox_nano"], default=["tiny", "yolox_nano"])
    parser.add_argument("--seconds", type=float, default=1, help="for each way of running, in each turn")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        cases: list[tuple[Path, store.Array]] = []
        if "tiny" in options.models:
            cases.append((Path(folder, "tiny.onnx"), np.ones(4, np.float32)))
            onnx.save(onnx.parser.parse_model(TINY), cases[0][0])
        for name in export.ensure([name for name in options.models if name != "tiny"]):
            cases.append((store.model_path(name), store.load_inputs(name)["images"]))
        print("| model | client | call | ORT, µs | Tercel, µs | speed-up |\n" + "| --- " * 6 + "|")
        for model, data in cases:
            for client in options.clients:
                compare(client, model, data, options.seconds, options.turns)


if __name__ == "__main__":
    main()
