"""Trains digits.onnx, and keeps a quarter of the pictures out of training as held_out.npz.

The pictures are scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository.
"""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    train_pixels, test_pixels, train_labels, test_labels = train_test_split(
        pixels.astype(np.float32), labels, stratify=labels, random_state=0
    )
    network = MLPClassifier(hidden_layer_sizes=[96], alpha=0.5, max_iter=1000, random_state=0)
    network.fit(train_pixels, train_labels)
    print(f"scikit-learn gets {network.score(test_pixels, test_labels):.1%} of the held-out pictures right")

    model = to_onnx(
        network,
        initial_types=[("pixels", FloatTensorType([None, 64]))],
        name="digits",
        options={"zipmap": False},
    )
    (HERE / "digits.onnx").write_bytes(model.SerializeToString())
    np.savez_compressed(HERE / "held_out.npz", pixels=test_pixels, labels=test_labels)


if __name__ == "__main__":
    main()
