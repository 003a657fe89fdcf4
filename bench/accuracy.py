"""What each precision costs on trained weights, against the same model run in float64."""

import argparse
from collections.abc import Callable, Sequence

import numpy as np

from bench import compare, engines, export, float64, options, report, store
from bench.store import Array, Feed

YOLOX_SIDE = 416
YOLOX_STRIDES = (8, 16, 32)
LEAST_SCORE = 0.3

Agreement = Callable[[Sequence[Array], Sequence[Array], Sequence[Feed]], str]


def top_classes(actual: Sequence[Array], expected: Sequence[Array], _: Sequence[Feed]) -> str:
    found, wanted = (np.argsort(-np.concatenate(x))[:, :5] for x in (actual, expected))
    same = found == wanted
    return (
        f"same top class on {same[:, 0].sum()} of {len(same)} images; "
        f"same top five, in order, on {same.all(axis=1).sum()}"
    )


def yolox_boxes(outputs: Sequence[Array]) -> tuple[Array, Array]:
    """For each cell of each image: its box's corners in pixels, and its score for each class."""
    rows = np.concatenate(outputs).astype(np.float64)
    cells = np.array(
        [(x, y, s) for s in YOLOX_STRIDES for y, x in np.ndindex(YOLOX_SIDE // s, YOLOX_SIDE // s)]
    )
    centres = (rows[..., :2] + cells[:, :2]) * cells[:, 2:]
    halves = np.exp(rows[..., 2:4]) * cells[:, 2:] / 2
    return np.concatenate([centres - halves, centres + halves], 2), rows[..., 4:5] * rows[..., 5:]


def boxes(actual: Sequence[Array], expected: Sequence[Array], _: Sequence[Feed]) -> str:
    (corners, scores), (true_corners, true_scores) = yolox_boxes(actual), yolox_boxes(expected)
    found, wanted = scores > LEAST_SCORE, true_scores > LEAST_SCORE
    shift = np.abs(corners - true_corners)[wanted.any(axis=2)].max()
    return (
        f"{(found & wanted).sum()} of {wanted.sum()} boxes over {LEAST_SCORE}, and "
        f"{(found & ~wanted).sum()} more; corners within {shift:.2g} pixels"
    )


def embeddings(actual: Sequence[Array], expected: Sequence[Array], feeds: Sequence[Feed]) -> str:
    def pooled(outputs: Sequence[Array]) -> Array:
        masks = [feed["attention_mask"][..., None] for feed in feeds]
        sums = np.concatenate([(x * mask).sum(1) for x, mask in zip(outputs, masks, strict=True)])
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    distances = np.square(pooled(actual) - pooled(expected)).sum(axis=1) / 2
    return f"cosine within {distances.max():.0e} of 1 on {len(distances)} texts"


AGREEMENTS: dict[str, Agreement] = {
    "resnet50": top_classes,
    "yolox_nano": boxes,
    "minilm": embeddings,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.accuracy", description=__doc__)
    options.add_engines(parser, default="tercel,tercel-fast,ort,openvino,openvino-bf16")
    parser.add_argument("--models", type=options.list_of(AGREEMENTS), default=list(AGREEMENTS))
    arguments = options.parse(parser)
    lines = []
    for name in export.ensure(arguments.models):
        cases = store.cases(name)
        feeds = [store.load_inputs(name, case) for case in cases]
        expected = float64.first_outputs(name, cases)
        for engine in arguments.engines:
            run = engines.ENGINES[engine].load(store.model_path(name), arguments.threads)
            actual = [run(feed)[0] for feed in feeds]
            error = max(map(compare.relative_l2, actual, expected))
            agreement = AGREEMENTS[name](actual, expected, feeds)
            lines.append([name, report.label(engine), f"{error:.1e}", agreement])
    print(report.table(["model", "engine", "worst relative L2 error", "agreement"], lines, (0, 1, 3)))
    print(report.setting(arguments.threads))


if __name__ == "__main__":
    main()
