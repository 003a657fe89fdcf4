"""pictures.py MODELS: tercel.vision reads real exports as Ultralytics does. Run with `python -m tercel`."""

import sys
from pathlib import Path

import numpy as np
import skimage.data
from ultralytics import YOLO

from tercel.vision import VisionModel

for name, batch in {"yolo26n": 1, "yolo11n_pose": 3, "yolov8n_seg": 1}.items():
    path = Path(sys.argv[1]) / f"{name}.onnx"
    model = VisionModel(path)
    # It fits with padding alone: random weights would make much of OpenCV's rounding when it scales.
    height, width = model.preprocessing.height, model.preprocessing.width
    picture = np.tile(skimage.data.astronaut(), (2, 2, 1))[: height - 41, :width]
    settings = {"conf": 1e-6, "iou": 0.45, "max_det": 20, "rect": False, "batch": batch}
    expected = YOLO(path)([picture[..., ::-1]] * batch, **settings)[0]
    found = model.detect(picture, 1e-6, 0.45, 20)
    if expected.masks is not None:  # It drops the boxes whose masks are empty.
        found = [box for box in found if np.isclose(expected.boxes.conf, box.score, rtol=1e-4).any()]
    assert len(found) >= 5 and model.labels == list(expected.names.values()), name
    rows = [(*box.box, box.score, box.index) for box in found]
    np.testing.assert_allclose(rows, expected.boxes.data, rtol=1e-3, atol=1e-2, err_msg=name)
    if expected.keypoints is not None:
        points = [box.keypoints for box in found]
        np.testing.assert_allclose(points, expected.keypoints.data, rtol=1e-3, atol=1e-2, err_msg=name)
