"""Checks and times the npm package against onnxruntime-web, in Chromium."""

import argparse
import statistics
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from playwright.sync_api import Error as PageError

from bench import browser, catalog, compare, engines, export, measure, options, report, store, timing

ENGINES = ("tercel", "ort")


def rows(name: str, pages: Mapping[str, browser.EnginePage], seconds: float) -> Iterator[measure.Row]:
    suite, path = catalog.SUITE_OF[name], store.model_path(name)
    sessions = {}
    for engine, page in pages.items():
        try:
            sessions[engine] = page.load(path)
        except PageError as failure:
            print(f"{name} fails on {engine}: {failure}", file=sys.stderr)
    for case, suffix in measure.TIMED_CASES.get(suite, {"": ""}).items():
        feed = store.load_inputs(name, case)
        expected = measure.prepare(engines.oracle(suite), name, feed, 1)()
        row = measure.Row(name + suffix, dict.fromkeys(pages, compare.tolerance(name)))
        samples: dict[str, list[float]] = {}
        for engine, session in sessions.items():
            names = [output["name"] for output in session["outputs"]][: len(expected)]
            try:
                actual = pages[engine].run(session["id"], feed, names)
            except PageError as failure:
                print(f"{row.name} fails on {engine}: {failure}", file=sys.stderr)
                continue
            row.errors[engine] = compare.error(name, actual, expected, row.tolerances[engine])
            pages[engine].call("time", session["id"], seconds / 2)  # Lets the browser optimize the code.
            samples[engine] = []
        for _ in range(timing.TURNS):
            for engine, times in samples.items():
                times += pages[engine].call("time", sessions[engine]["id"], seconds / timing.TURNS)
        row.seconds = {engine: statistics.median(times) for engine, times in samples.items()}
        yield row
    for engine, session in sessions.items():
        pages[engine].call("release", session["id"])


def main() -> bool:
    parser = argparse.ArgumentParser("python -m bench.web", description=__doc__)
    options.add_models(parser)
    parser.add_argument("--threads", type=int, default=2, help="for both engines (default: 2)")
    parser.add_argument("--simd", choices=["relaxed", "fixed"], default="relaxed", help="for Tercel")
    parser.add_argument("--seconds", type=float, default=2.0, help="per model and engine")
    arguments = parser.parse_args()

    names = export.ensure(options.chosen_models(arguments))
    flags = {"tercel": {"simd": arguments.simd}, "ort": {}}
    with ExitStack() as stack:
        chromium = stack.enter_context(browser.chromium())
        pages = {
            engine: stack.enter_context(
                browser.engine_page(chromium, engine, numThreads=arguments.threads, **flags[engine])
            )
            for engine in ENGINES
        }
        results = [row for name in names for row in rows(name, pages, arguments.seconds)]
        print(report.speed_table(results, ENGINES))
        info = pages["tercel"].call("info")
        setting = f"Chromium {chromium.version}, {info['threads']} threads, {info['simd']} SIMD"
        print(f"{report.cpu_name()}, {setting}.")
    return all(row.is_right("tercel") for row in results)


if __name__ == "__main__":
    sys.exit(not main())
