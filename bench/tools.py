"""`tercel optimize` against onnxslim, and `tercel quantize` against ONNX Runtime's quantizer.

Times are CPU seconds on one thread, from file to file. Every result is run in ONNX Runtime, and must
pass ONNX's checker if its source does.

The peers take minutes, so their figures are kept in .cache/tools; delete it to measure again.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnxruntime

from bench import compare, export, options, report, store
from bench.export import environments
from bench.store import Array, Feed
from bench.timing import least_cpu_seconds

PEERS = store.ROOT / ".cache" / "tools"
# The stored inputs that are real data, and the ways to quantize each model.
TRAINED = {
    "resnet50": (["photos"], ["static"]),
    "yolox_nano": (["", *(f"photo{i}" for i in range(1, 8))], ["static", "dynamic"]),
    "minilm": (["sentences"], ["static", "dynamic", "int4"]),
}
Figures = dict[str, Any]


def count_nodes(graph: onnx.GraphProto) -> int:
    return sum(1 + sum(count_nodes(item.g) for item in node.attribute) for node in graph.node)


def is_valid(path: Path) -> bool:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def run_ort(path: Path, feeds: Sequence[Feed]) -> list[Array]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, settings)
    return [np.asarray(session.run(None, feed)[0]) for feed in feeds]


def judge(path: Path, seconds: float, feeds: Sequence[Feed], expected: Sequence[Array]) -> Figures:
    return {
        "seconds": seconds,
        "nodes": count_nodes(onnx.load(path).graph),
        "bytes": path.stat().st_size,
        "error": float(np.mean(list(map(compare.relative_l2, run_ort(path, feeds), expected)))),
    }


def contest(name: str, job: str, samples: Sequence[Feed], feeds: Sequence[Feed]) -> tuple[Figures, Figures]:
    """Tercel's figures and the peer's. `samples` calibrate, and `feeds` measure the error."""
    from tercel import tools

    model = store.model_path(name)
    expected = run_ort(model, feeds)
    with tempfile.TemporaryDirectory() as folder:
        out, paths = Path(folder, "out.onnx"), [Path(folder, f"{i}.npz") for i in range(len(samples))]
        for path, sample in zip(paths, samples, strict=True):
            np.savez(path, allow_pickle=False, **sample)
        kept = PEERS / f"{name}.{job}.json"
        if not kept.exists():
            command = [environments.python_for("derived"), "-m", "bench.tools_peer", job, model, out, *paths]
            one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            printed = subprocess.check_output(list(map(str, command)), env=one_thread)
            PEERS.mkdir(exist_ok=True)
            kept.write_text(json.dumps(judge(out, float(printed.split()[-1]), feeds, expected)))
        if job == "optimize":
            seconds = least_cpu_seconds(lambda: tools.optimize(model, out, threads=1))
        else:
            mode = cast(tools.Mode, job)
            seconds = least_cpu_seconds(
                lambda: tools.quantize(model, out, mode=mode, calibration=paths, threads=1)
            )
        assert is_valid(out) or not is_valid(model), f"ONNX's checker refuses the result for {name}"
        return judge(out, seconds, feeds, expected), json.loads(kept.read_text())


def line(ours: Figures, theirs: Figures, key: str, shown: Callable[[Any], str] = str) -> list[str]:
    times = [
        f"{ours['seconds']:.3f}",
        f"{theirs['seconds']:.2f}",
        f"{theirs['seconds'] / ours['seconds']:.1f}x",
    ]
    return [shown(ours[key]), shown(theirs[key]), f"{ours['error']:.3g}", f"{theirs['error']:.3g}", *times]


def heading(first: list[str], figure: str, peer: str) -> list[str]:
    return [*first, figure, peer, "error", peer, "seconds", peer, "faster"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.tools", description=__doc__)
    options.add_models(parser)
    parser.add_argument("--jobs", type=options.list_of(["optimize", "quantize"]), default="optimize,quantize")
    arguments = parser.parse_args()
    if "optimize" in arguments.jobs:
        lines = [
            [name, *line(*contest(name, "optimize", [], [store.load_inputs(name)]), "nodes")]
            for name in export.ensure(options.chosen_models(arguments))
        ]
        print(report.table(heading(["model"], "nodes", "onnxslim"), lines, (0,)))
    if "quantize" in arguments.jobs:
        lines = []
        for name in export.ensure([name for name in TRAINED if name in (arguments.models or TRAINED)]):
            cases, modes = TRAINED[name]
            rows = [
                dict(zip(batch, (row[None] for row in values), strict=True))
                for batch in (store.load_inputs(name, case) for case in cases)
                for values in zip(*batch.values(), strict=True)
            ]
            for mode in modes:  # Half of the rows calibrate, and the others measure.
                figures = contest(name, mode, rows[::2] if mode == "static" else [], rows[1::2])
                lines.append([name, mode, *line(*figures, "bytes", lambda size: f"{size / 1e6:.1f}")])
        print(report.table(heading(["model", "mode"], "MB", "ORT"), lines, (0, 1)))


if __name__ == "__main__":
    main()
