"""Command-line options that the benchmarks share."""

import argparse
import os
from collections.abc import Callable, Collection

from bench import catalog, engines

# ONNX Runtime has no such switch: it always takes the best that the CPU has.
OPENVINO_ISAS = {"baseline": "SSE41", "avx2": "AVX2", "avx512": "ALL"}


def list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(choices)}")
        return names

    return parse


def add_models(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--suite",
        type=list_of(catalog.SUITES),
        default="float",
        help=f"some of {','.join(catalog.SUITES)} (default: float)",
    )
    parser.add_argument("--models", type=list_of(catalog.SUITE_OF), help="these models alone, from any suite")


def chosen_models(arguments: argparse.Namespace) -> list[str]:
    return arguments.models or [name for suite in arguments.suite for name in catalog.SUITES[suite]]


def add_engines(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    parser.add_argument(
        "--engines",
        type=list_of(engines.ENGINES),
        default=default,
        help=f"some of {','.join(engines.ENGINES)}; the first is set against the others",
    )
    parser.add_argument("--threads", type=int, default=2, help="for every engine (default: 2)")
    parser.add_argument("--isa", choices=OPENVINO_ISAS, help="hold Tercel and OpenVINO to this set")


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Applies --isa too, which the engines read once, when they are imported."""
    arguments = parser.parse_args()
    if arguments.isa:
        os.environ["TERCEL_ISA"] = arguments.isa
        os.environ["ONEDNN_MAX_CPU_ISA"] = OPENVINO_ISAS[arguments.isa]
    return arguments
