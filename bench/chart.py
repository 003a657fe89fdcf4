"""Draws the results of `python -m bench --json` as an SVG: each engine's speed over ORT's."""

import argparse
import json
from html import escape
from pathlib import Path

from bench import report
from bench.measure import Row

WIDTH, MARGIN = 760, 16
BAR, GAP = 14, 12
CHARACTER = 7  # A generous width at the chart's font size.
COLOURS = {
    "tercel": "#c2410c",
    "tercel-fast": "#f59e0b",
    "ort": "#64748b",
    "openvino": "#38a3d1",
    "openvino-bf16": "#a5d8ee",
    "library": "#4d9c62",
}


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(content)}</text>'


def bar(x: float, y: float, width: float, engine: str) -> str:
    size = f'width="{width:.1f}" height="{BAR - 2}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{COLOURS[engine]}"/>'


def speeds(files: list[Path]) -> tuple[dict[str, dict[str, float]], str]:
    """By model, then by engine. Each is set against ORT's time in its own run."""
    result: dict[str, dict[str, float]] = {}
    runs = [json.loads(file.read_text()) for file in files]
    for suite in (suite for run in runs for suite in run["suites"].values()):
        rows = [Row(**row) for row in suite["rows"]]
        for engine in suite["engines"]:
            for name, speedup in report.speedups(rows, engine, "ort").items():
                result.setdefault(name, {}).setdefault(engine, speedup)
    if not result:
        raise SystemExit("these results have no times for ORT to set the others against")
    return result, runs[0]["setting"]


def draw(models: dict[str, dict[str, float]], setting: str) -> str:
    shown = [engine for engine in COLOURS if any(engine in row for row in models.values())]
    left = 2 * MARGIN + CHARACTER * max(map(len, models))
    unit = (WIDTH - left - 4 * MARGIN) / max(max(row.values()) for row in models.values())
    title = "Speed relative to ONNX Runtime (longer is faster)"
    parts = [text(MARGIN, 26, title, ' font-size="15" font-weight="bold"')]
    x = MARGIN
    for engine in shown:
        parts += [bar(x, 40, BAR - 2, engine), text(x + BAR + 2, 50, report.label(engine))]
        x += BAR + MARGIN + CHARACTER * len(report.label(engine))
    y = 68
    for name, row in models.items():
        parts.append(text(left - 8, y + len(row) * BAR / 2 + 3, name, ' text-anchor="end"'))
        for engine in filter(row.__contains__, shown):
            length = row[engine] * unit
            parts += [bar(left, y, length, engine), text(left + length + 4, y + 10, f"{row[engine]:.2f}x")]
            y += BAR
        y += GAP
    parts.append(text(MARGIN, y + 10, setting, ' font-size="11"'))
    height = y + 10 + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#1e293b">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="say, one run for each precision")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.output.write_text(draw(*speeds(arguments.results)))


if __name__ == "__main__":
    main()
