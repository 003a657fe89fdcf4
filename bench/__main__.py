"""Checks each model's outputs, then times Tercel and its peers in turns through Python."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from bench import catalog, export, measure, options, report


def default_engines(suite: str, precision: str) -> list[str]:
    subject = "tercel-fast" if precision == "fast" else "tercel"
    if suite == "decoder":
        return [subject, "ort"]
    if suite == "trees":
        return [subject, "ort", "library"]
    return [subject, "ort", "openvino", *["openvino-bf16"] * (precision == "fast")]


def main() -> bool:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    options.add_models(parser)
    options.add_engines(parser)
    parser.add_argument("--precision", choices=["default", "fast"], default="default")
    parser.add_argument("--seconds", type=float, default=1.0, help="per model and engine")
    parser.add_argument("--json", type=Path, help="write the results here, for bench.chart")
    arguments = options.parse(parser)

    names = export.ensure(options.chosen_models(arguments))
    suites = {}
    all_right = True
    for suite in dict.fromkeys(catalog.SUITE_OF[name] for name in names):
        engine_names = arguments.engines or default_engines(suite, arguments.precision)
        rows = [
            row
            for name in names
            if catalog.SUITE_OF[name] == suite
            for row in measure.rows(name, engine_names, arguments.threads, arguments.seconds)
        ]
        print(f"### {suite}\n\n{report.speed_table(rows, engine_names)}", flush=True)
        suites[suite] = {"engines": engine_names, "rows": list(map(dataclasses.asdict, rows))}
        all_right &= all(row.is_right(engine_names[0]) for row in rows)

    setting = report.setting(arguments.threads)
    if arguments.json:
        arguments.json.write_text(json.dumps({"setting": setting, "suites": suites}, indent=1))
    print(setting)
    if "tercel" in sys.modules:
        print(report.peaks(arguments.threads))
    return all_right


if __name__ == "__main__":
    sys.exit(not main())
