"""Times preprocessing against OpenCV's blobFromImage, from 1080p to a 640x640 input."""

import argparse
from functools import partial

import cv2
import numpy as np

from bench.timing import medians
from tercel.vision import Picture, Preprocessing, Scaling, preprocess

SIDE = 640
SCALINGS: dict[Scaling, int] = {
    "stretch": cv2.dnn.DNN_PMODE_NULL,
    "fit": cv2.dnn.DNN_PMODE_LETTERBOX,
    "fill": cv2.dnn.DNN_PMODE_CROP_CENTER,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=cv2.getNumThreads())
    parser.add_argument("--seconds", type=float, default=1, help="for each library and scaling")
    options = parser.parse_args()
    cv2.setNumThreads(options.threads)

    frame = cv2.resize(np.random.default_rng(0).integers(0, 256, (27, 48, 3), np.uint8), (1920, 1080))
    blob = np.empty((1, 3, SIDE, SIDE), np.float32)  # Both fill it, so that neither pays for new pages.
    print(f"OpenCV {cv2.__version__}, threads: {options.threads}\n")
    print(
        "| scaling | OpenCV, ms | Tercel, ms | speed-up | largest difference, levels |\n" + "| --- " * 5 + "|"
    )
    for scaling, mode in SCALINGS.items():
        settings = cv2.dnn.Image2BlobParams(
            (1 / 255,) * 3, (SIDE, SIDE), swapRB=True, mode=mode, borderValue=(114,) * 3
        )
        wanted = Preprocessing(SIDE, SIDE, scaling=scaling)
        theirs = partial(cv2.dnn.blobFromImageWithParams, frame, blob, settings)
        ours = partial(preprocess, Picture(frame, "bgr"), wanted, blob, options.threads)
        difference = 255 * abs(theirs().copy() - ours()).max()
        opencv, tercel = medians({"opencv": theirs, "tercel": ours}, options.seconds).values()
        times = f"{opencv * 1e3:.2f} | {tercel * 1e3:.2f} | {opencv / tercel:.1f}"
        print(f"| {scaling} | {times} | {difference:.2f} |")


if __name__ == "__main__":
    main()
