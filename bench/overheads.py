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

COLD_STARTS = 11
SHRINK = 64  # Binding costs the same at any size, so it shows more on smaller inputs.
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


def cold_starts(engine_names: Sequence[str], name: str, threads: int) -> dict[str, list[dict[str, float]]]:
    # NumPy's own threads spin for a while after it is imported, which would count against the engine.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}

    def probe(engine: str) -> Any:
        command = [sys.executable, "-m", "bench.probe", engine, name, str(threads)]
        return json.loads(subprocess.check_output(command, cwd=store.ROOT, env=environment))

    turns = [{engine: probe(engine) for engine in engine_names} for _ in range(COLD_STARTS)]
    return {engine: [turn[engine] for turn in turns] for engine in engine_names}


def start(names: Sequence[str], engine_names: Sequence[str], threads: int) -> Iterator[str]:
    probes = {name: cold_starts(engine_names, name, threads) for name in names}
    tables: list[tuple[str, Callable[[list[float]], float], str, float]] = [
        ("first_answer", statistics.median, "Import, load and first answer in a new process, ms", 1e3),
        ("first_answer", min, "The same at each engine's best, ms", 1e3),
        ("peak", statistics.median, "Peak memory of that process, MB", 1e-6),
        ("burnt", statistics.median, "CPU burnt after the last run, ms", 1e3),
    ]
    for key, choose, title, scale in tables:
        figures = {
            name: {e: choose([run[key] for run in runs]) for e, runs in row.items()}
            for name, row in probes.items()
        }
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


def varied_inputs(name: str, shrink: int) -> list[Feed]:
    """The model's usual input cut or repeated to other shapes, in a shuffled order."""
    feed = store.load_inputs(name)
    side = next(iter(feed.values())).shape[-1]
    cuts: list[tuple[Any, ...]]
    if name == "minilm":
        cuts = [(..., np.arange(length - shrink) % side) for length in range(side - 20, side + 20)]
    else:
        sides = [np.arange(length - shrink) % side for length in range(side - 64, side + 64, 32)]
        cuts = [(..., rows[:, None], columns) for rows in sides for columns in sides]
    order = np.random.default_rng(0).permutation(len(cuts))
    return [{key: np.ascontiguousarray(array[cuts[i]]) for key, array in feed.items()} for i in order]


def new_shape_cost(engine: str, name: str, shrink: int, threads: int) -> float:
    """The first run of a shape over the run that repeats it. Neither finds its input in the cache."""
    run = engines.ENGINES[engine].load(store.model_path(name), threads)
    pairs = list(zip(varied_inputs(name, shrink), varied_inputs(name, shrink), strict=True))
    timing.wait_until_quiet()
    run(max((feed for feed, _ in pairs), key=lambda feed: sum(array.size for array in feed.values())))
    times = [[timing.seconds_of(partial(run, feed)) for feed in pair] for pair in pairs]
    return statistics.median(first / second for first, second in times)


def shapes(_: Sequence[str], engine_names: Sequence[str], threads: int) -> Iterator[str]:
    # The files of the other two float models fix the size of their picture.
    names = export.ensure(["yolo26n", "mobileone_s0", "mobilenetv3_large", "resnet50", "minilm"])
    columns = [(e, shrink) for shrink in (0, SHRINK) for e in engine_names]
    costs = {name: [new_shape_cost(e, name, shrink, threads) for e, shrink in columns] for name in names}
    costs["**geometric mean**"] = list(map(statistics.geometric_mean, zip(*costs.values(), strict=True)))
    lines = [[name, *(f"{cost - 1:+.1%}" for cost in row)] for name, row in costs.items()]
    labels = [report.label(e) + (f", sides {shrink} shorter" if shrink else "") for e, shrink in columns]
    table = report.table(["model", *labels], lines)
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
