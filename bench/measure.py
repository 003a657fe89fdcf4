"""Checks and times one model on several engines."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench import catalog, compare, decoder, engines, store, timing
from bench.store import Array, Feed

Call = Callable[[], list[Array]]

COMMAND = store.ROOT / "build" / "bin" / "tercel"

PROFILES = 3

TWIN = "twin"
"""The column for the first engine on the float32 model that this one was made from."""

TIMED_CASES = {
    "decoder": {
        "token_at_512": ", a token at 512",
        "token_at_2048": ", a token at 2048",
        "": ", a 128-token prompt",
    },
    "trees": {"": ", 10,000 rows", "row": ", one row"},
}


@dataclass
class Row:
    """By engine. An engine that failed to run is in neither table."""

    name: str
    tolerances: dict[str, float]
    errors: dict[str, float] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)
    """Of the peak, for those of Tercel's precisions that were profiled."""

    def is_right(self, engine: str) -> bool:
        return engine in self.seconds and self.errors.get(engine, 0) <= self.tolerances.get(engine, 0)


def prepare(engine_name: str, name: str, feed: Feed, threads: int) -> Call:
    engine, path = engines.ENGINES[engine_name], store.model_path(name)
    if name not in catalog.DECODER:
        return partial(engine.load(path, threads), feed)
    if not isinstance(engine, engines.SessionEngine):
        raise ValueError("a decoder is timed through IOBinding, which this engine lacks")
    return decoder.bind(engine.module(), engine.session(path, threads), feed)


def share_of_peak(name: str, case: str, precision: str, threads: int, seconds: float) -> float:
    """What `tercel profile` gives when it holds each step to the peak that bounds it.

    A busy host slows both runs and peaks, so the fastest run is held to the highest peak.
    """
    files = store.model_path(name), store.inputs_path(name, case)
    options = f"--precision={precision}", f"--threads={threads}", f"--seconds={seconds}", "--json"
    timing.wait_until_quiet()
    command: list[str | Path] = [COMMAND, "profile", *files, *options]
    reports = [json.loads(subprocess.check_output(command)) for _ in range(PROFILES)]
    fastest = min(reports, key=lambda report: report["total"]["ms"])
    highest = max(report["peak_gflops"] for report in reports)
    return float(fastest["total"]["share_by_steps"] * fastest["peak_gflops"] / highest)


def rows(
    name: str,
    engine_names: Sequence[str],
    threads: int,
    seconds: float,
    turns: int = timing.TURNS,
    best: bool = False,
    shares: bool = False,
) -> Iterator[Row]:
    suite = catalog.SUITE_OF[name]
    tolerances = {e: compare.tolerance(name, e in engines.REDUCED_PRECISION) for e in engine_names}
    for case, suffix in TIMED_CASES.get(suite, {"": ""}).items():
        feed = store.load_inputs(name, case)
        expected = [out.copy() for out in prepare(engines.oracle(suite), name, feed, threads)()]
        row = Row(name + suffix, tolerances)
        calls = {}
        for engine in engine_names:
            try:
                call = prepare(engine, name, feed, threads)
                row.errors[engine] = compare.error(name, call(), expected, tolerances[engine])
                calls[engine] = call
            except Exception as failure:  # Each engine has its own types; the table shows it.
                print(f"{row.name} fails on {engine}: {failure}", file=sys.stderr)
        if (source := catalog.float_source(name)) and engine_names[0] in calls:
            calls[TWIN] = prepare(engine_names[0], source, feed, threads)
        row.seconds = timing.medians(calls, seconds, turns, best)
        for precision, engine in engines.PRECISIONS.items():
            # The command has no IOBinding, so it would copy a decoder's cache at each step.
            if shares and engine in calls and name not in catalog.DECODER:
                row.shares[engine] = share_of_peak(name, case, precision, threads, seconds / PROFILES)
        yield row
