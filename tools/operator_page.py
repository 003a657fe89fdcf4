"""Writes docs/operators.md from the operator table of the built package."""

import itertools
from pathlib import Path

import tercel

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

INTRODUCTION = """\
# Operators

Tercel runs each operator below from its first opset on, in every later version. `tercel.builtin_operators()`
(in C++, `tercel::builtin_operators()`) gives the same list, and `make operators` writes this page from it.

## Where ONNX leaves the result open

| case | Tercel's result |
| --- | --- |
| Integer overflow, and the lowest integer divided by -1 | Wraps round. |
| Integer `Div` or `Mod` by zero | An error. |
| Integer `Pow` with a negative exponent | The reciprocal, truncated; an error for a base of 0. |
| `Cast` of a float that an integer type cannot hold | Saturates to int32 (to 64 bits for uint32 and the \
64-bit types), then wraps; NaN counts as the lowest. The 4- and 2-bit types get 0. |
| `Cast` to a string | The shortest text that reads back the same, or `NaN`, `INF`, `-INF`. |
| `Cast` of a string that is no number | An error. |
| NaN in `Min`, `Max`, `Clip`, `Relu`, `ReduceMin`, `ReduceMax` | NaN. |
| NaN in `ArgMin`, `ArgMax` | Chosen over any number, as in NumPy. |
| NaN in `TopK`, `Unique` | Ranks above every number. |
| Two `ScatterElements` or `ScatterND` updates of one element | The last one stays. |
| A random operator with a `seed` | Each session gives the same series of results, which is neither NumPy's \
nor ONNX Runtime's. |
| A `Loop` with neither a trip count nor a condition | Ends when its body's condition is false. |
| A scan output after no trips | Has the sizes that follow from the inputs, else the declared ones, else 0. |
| Text, images and `ai.onnx.ml` | See [text-and-images.md](text-and-images.md) and \
[classical-models.md](classical-models.md). |
"""


def describe(count: tuple[int, int | None]) -> str:
    least, most = count
    if most is None:
        return f"{least} or more"
    return str(least) if least == most else f"{least} to {most}"


def render() -> str:
    lines = [INTRODUCTION]
    for domain, group in itertools.groupby(tercel.builtin_operators(), lambda op: op["domain"]):
        rows = [
            f"| {op['name']} | {op['since']} | {describe(op['inputs'])} | {describe(op['outputs'])} |"
            for op in group
        ]
        lines += [f"## {domain or 'ai.onnx'} ({len(rows)})", ""]
        lines += ["| operator | first opset | inputs | outputs |", "| --- | --- | --- | --- |", *rows, ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
