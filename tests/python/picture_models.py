"""Tiny classifiers and detectors whose answers are known."""

import numpy as np
from onnx import helper
from support import parse_model


def with_metadata(model, **metadata):
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def mean_colour(shape="1,3,8,8", dtype="float", axes=(2, 3), **metadata):
    """Its logits are the means of the channels."""
    body = "wide = Cast<to=1>(x) mean = ReduceMean<keepdims=0>(wide, axes) y = Identity(mean)"
    if dtype == "float16":
        body = body.replace("Identity", "Cast<to=10>")
    result = "float16" if dtype == "float16" else "float"
    text = f"g ({dtype}[{shape}] x) => ({result}[N,3] y) {{ {body} }}"
    return with_metadata(parse_model(text, {"axes": np.array(axes)}, 18), **metadata)


def answering(output, shape="1,3,64,64", **metadata):
    """Gives `output` for any picture."""
    sizes = ",".join(map(str, np.shape(output)))
    text = f"""g (float[{shape}] x) => (float[{sizes}] y) {{
        most = ReduceMax<keepdims=0>(x) nothing = Sub(most, most) y = Add(answer, nothing) }}"""
    return with_metadata(parse_model(text, {"answer": np.asarray(output, np.float32)}, 18), **metadata)


def yolo_output(rows, anchors=84):
    """[1, fields, anchors], which are zero past `rows`."""
    return np.pad(np.array(rows, np.float32), [(0, anchors - len(rows)), (0, 0)]).T[None]


def pose_model():
    """In its 64x64 input, finds a "person" from (22,28) to (42,36), with points at (32,32) and (16,24)."""
    output = yolo_output([[32, 32, 20, 8, 0.75, 32, 32, 0.5, 16, 24, 0.25]])
    return answering(output, task="pose", stride="32", names="{0: 'person'}", kpt_shape="[2, 3]")
