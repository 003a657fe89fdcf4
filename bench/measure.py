"""Checks and times one model on several engines."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from bench import catalog, compare, decoder, engines, store, timing
from bench.store import Array, Feed

Call = Callable[[], list[Array]]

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

    def is_right(self, engine: str) -> bool:
        return engine in self.seconds and self.errors.get(engine, 0) <= self.tolerances.get(engine, 0)


def prepare(engine_name: str, name: str, feed: Feed, threads: int) -> Call:
    engine, path = engines.ENGINES[engine_name], store.model_path(name)
    if name not in catalog.DECODER:
        return partial(engine.load(path, threads), feed)
    if not isinstance(engine, engines.SessionEngine):
        raise ValueError("a decoder is timed through IOBinding, which this engine lacks")
    return decoder.bind(engine.module(), engine.session(path, threads), feed)


def rows(name: str, engine_names: Sequence[str], threads: int, seconds: float) -> Iterator[Row]:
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
        row.seconds = timing.medians(calls, seconds)
        yield row
