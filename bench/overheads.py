"""What an engine costs beside its arithmetic: start-up, memory, each call, new shapes, idling."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench import catalog, engines, export, measure, options, report, store, timing
from bench.store import Feed

COLD_STARTS = 3
CALLS_PER_SAMPLE = 100  # One call of a tiny model is too short for the clock.

Figures = Mapping[str, Mapping[str, float]]
"""By row, then by engine."""


def comparison(title: str, figures: Figures, scale: float, mean: bool = True) -> str:
    """A table where less is better, with the first engine's share of each other's figure."""
    subject, *peers = columns = list(next(iter(figures.values())))
    shares = {name: [row[subject] / row[peer] for peer in peers] for name, row in figures.items()}
    lines = [
        [name, *(report.figure(row[e] * scale) for e in columns), *map("{:.2f}".format, shares[name])]
        for name, row in figures.items()
    ]
    if mean and peers:
        means = map(statistics.geometric_mean, zip(*shares.values(), strict=True))
        lines.append(["**geometric mean**", *[""] * len(columns), *map("**{:.2f}**".format, means)])
    header = ["model", *map(report.label, columns), *(f"share of {report.label(p)}'s" for p in peers)]
    return f"### {title}\n\n{report.table(header, lines)}"


def cold_start(engine: str, name: str, threads: int) -> dict[str, float]:
    command = [sys.executable, "-m", "bench.probe", engine, name, str(threads)]
    # NumPy's own threads spin for a while after it is imported, which would count against the engine.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    outputs = [subprocess.check_output(command, cwd=store.ROOT, env=environment) for _ in range(COLD_STARTS)]
    runs = [json.loads(output) for output in outputs]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def start(names: Sequence[str], engine_names: Sequence[str], threads: int) -> Iterator[str]:
    probes = {name: {e: cold_start(e, name, threads) for e in engine_names} for name in names}
    for key, title, scale in (
        ("first_answer", "Import, load and first answer in a new process, ms", 1e3),
        ("peak", "Peak memory of that process, MB", 1e-6),
        ("burnt", "CPU burnt after the last run, ms", 1e3),
    ):
        figures = {name: {e: probe[key] for e, probe in row.items()} for name, row in probes.items()}
        yield comparison(title, figures, scale)


def tiny(_: Sequence[str], engine_names: Sequence[str], threads: int) -> Iterator[str]:
    source = '<ir_version: 8, opset_import: ["": 18]> g (float[4] x) => (float[4] y) { y = Relu(x) }'
    feed = {"x": np.ones(4, np.float32)}

    def repeat(run: engines.Runner) -> None:
        for _ in range(CALLS_PER_SAMPLE):
            run(feed)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "relu.onnx"
        onnx.save(onnx.parser.parse_model(source), path)
        calls = {e: partial(repeat, engines.ENGINES[e].load(path, threads)) for e in engine_names}
        figures = {"Relu of 4 floats": timing.medians(calls, seconds=0.3)}
    yield comparison("One tiny node, µs a call", figures, 1e6 / CALLS_PER_SAMPLE, mean=False)


def smaller_inputs(name: str) -> list[Feed]:
    """Cuts of the model's usual input, each of another shape, in a shuffled order."""
    feed = store.load_inputs(name)
    cuts: list[tuple[Any, ...]]
    if name == "minilm":
        cuts = [(..., slice(length)) for length in range(88, 128)]
    else:
        side = feed["images"].shape[-1]
        sides = range(side - 128, side, 32)
        cuts = [(..., slice(height), slice(width)) for height in sides for width in sides]
    order = np.random.default_rng(0).permutation(len(cuts))
    return [{key: array[cuts[i]].copy() for key, array in feed.items()} for i in order]


def new_shape_cost(engine: str, name: str, threads: int) -> float:
    """The first run of a shape over the run that repeats it. Neither finds its input in the cache."""
    run = engines.ENGINES[engine].load(store.model_path(name), threads)
    pairs = list(zip(smaller_inputs(name), smaller_inputs(name), strict=True))
    timing.wait_until_quiet()
    run(store.load_inputs(name))
    times = [[timing.seconds_of(partial(run, feed)) for feed in pair] for pair in pairs]
    return statistics.median(first / second for first, second in times)


def shapes(_: Sequence[str], engine_names: Sequence[str], threads: int) -> Iterator[str]:
    lines = [
        [name, *(f"{new_shape_cost(e, name, threads) - 1:+.1%}" for e in engine_names)]
        for name in export.ensure(["yolo26n", "mobilenetv3_large", "minilm"])
    ]
    table = report.table(["model", *map(report.label, engine_names)], lines)
    yield f"### A new input shape on every call, against a fixed shape\n\n{table}"


def float16(_: Sequence[str], engine_names: Sequence[str], threads: int) -> Iterator[str]:
    names = export.ensure(catalog.FLOAT16)
    rows = [row for name in names for row in measure.rows(name, engine_names, threads, 0.5)]
    yield f"### float16 models\n\n{report.speed_table(rows, engine_names)}"


Part = Callable[[Sequence[str], Sequence[str], int], Iterator[str]]
PARTS: dict[str, Part] = {part.__name__: part for part in (start, tiny, shapes, float16)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.overheads", description=__doc__)
    options.add_models(parser)
    options.add_engines(parser, default="tercel,ort")
    parser.add_argument(
        "--parts",
        type=options.list_of(PARTS),
        default=list(PARTS),
        help=f"some of {','.join(PARTS)}; only start reads --suite and --models",
    )
    arguments = options.parse(parser)
    names = export.ensure(options.chosen_models(arguments))
    for part in arguments.parts:
        for section in PARTS[part](names, arguments.engines, arguments.threads):
            print(section, flush=True)
    print(report.setting(arguments.threads))


if __name__ == "__main__":
    main()
