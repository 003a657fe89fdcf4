"""Reads handwritten digits that the model was not trained on. train.py made both files."""

from pathlib import Path

import numpy as np

import tercel

HERE = Path(__file__).parent
SHADES = " .:-=+*#@"  # Pixels go from 0 to 16.
SHOWN = 4


def main() -> None:
    held_out = np.load(HERE / "held_out.npz")
    pixels, truth = held_out["pixels"], held_out["labels"]

    session = tercel.InferenceSession(HERE / "digits.onnx")
    labels, probabilities = session.run(None, {"pixels": pixels})

    for rows in pixels[:SHOWN].reshape(SHOWN, 8, 8).swapaxes(0, 1):
        print("  ".join("".join(SHADES[int(pixel) // 2] * 2 for pixel in row) for row in rows))
    print("  ".join(f"{labels[i]} ({probabilities[i].max():.1%})".center(16) for i in range(SHOWN)))
    print(f"\n{(labels == truth).sum()} of {len(truth)} held-out digits right, on {tercel.get_build_info()}")


if __name__ == "__main__":
    main()
