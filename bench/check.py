"""Runs each model on all of its stored inputs in one session, and compares with ONNX Runtime."""

import argparse
import sys
from collections.abc import Iterator

from bench import catalog, compare, engines, export, options, store


def errors(name: str, engine: str, threads: int, allowed: float) -> Iterator[tuple[str, float]]:
    path = store.model_path(name)
    run = engines.ENGINES[engine].load(path, threads)
    reference = engines.ENGINES[engines.oracle(catalog.SUITE_OF[name])].load(path, 1)
    for case in store.cases(name):
        feed = store.load_inputs(name, case)
        actual, expected = run(feed), reference(feed)
        for found, wanted in zip(actual, expected, strict=True):
            if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
                raise ValueError(f"got {found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}")
        yield case or "timed", compare.error(name, actual, expected, allowed)


def main() -> bool:
    parser = argparse.ArgumentParser("python -m bench.check", description=__doc__)
    options.add_models(parser)
    options.add_engines(parser, default="tercel")
    arguments = options.parse(parser)
    all_agree = True
    for name in export.ensure(options.chosen_models(arguments)):
        for engine in arguments.engines:
            allowed = compare.tolerance(name, engine in engines.REDUCED_PRECISION)
            try:
                for case, error in errors(name, engine, arguments.threads, allowed):
                    verdict = "ok" if error <= allowed else f"WRONG (over {allowed:g})"
                    print(f"{name} [{case}] on {engine}: {error:.1e} {verdict}", flush=True)
                    all_agree &= error <= allowed
            except Exception as failure:  # Each engine has its own types; go on to the next model.
                print(f"{name} on {engine} FAILS: {failure}", flush=True)
                all_agree = False
    return all_agree


if __name__ == "__main__":
    sys.exit(not main())
