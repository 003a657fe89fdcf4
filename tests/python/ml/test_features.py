"""The steps of a pipeline that the converters' output leaves out: other types, old versions and maps."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import check, make_model, node_model, run, run_ort

import tercel

MATRIX = np.array([[-4, 0, 2], [0, 0, 0], [7, 1, 2]])


def ml_model(op, inputs, version=3, **attributes):
    return node_model(op, inputs, domain="ai.onnx.ml", opset={"": 20, "ai.onnx.ml": version}, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Scaler", {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 1.0, -2.0]}),
        ("Scaler", {"offset": [1.0], "scale": [3.0]}),
        *[("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("FeatureVectorizer", {"inputdimensions": [2]}),
        ("FeatureVectorizer", {"inputdimensions": [5]}),
    ],
)
def test_every_input_type(op, attributes, dtype):
    check(
        *ml_model(op, [MATRIX.astype(dtype)], **attributes),
        run_ort(*ml_model(op, [MATRIX.astype(np.float32)], **attributes)),
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_imputing_integers(dtype):
    model, feeds = ml_model(
        "Imputer", [MATRIX.astype(dtype)], imputed_value_int64s=[5, 6, 7], replaced_value_int64=0
    )
    check(model, feeds, np.where(MATRIX == 0, [5, 6, 7], MATRIX).astype(dtype))


def test_the_first_label_encoder_works_both_ways():
    words = np.array(["b", "x", "a"], dtype=object)
    check(*ml_model("LabelEncoder", [words], 1, classes_strings=["a", "b"]), np.array([1, -1, 0]))
    check(
        *ml_model("LabelEncoder", [np.array([1, 2, 0])], 1, classes_strings=["a", "b"], default_string="x"),
        words,
    )
    check(
        *ml_model("CategoryMapper", [words], cats_strings=["a", "b"], cats_int64s=[9, 8]),
        np.array([8, -1, 9]),
    )


def test_float_keys():
    values = np.array([-np.nan, -0.0, 1, 2], np.float32)
    model, feeds = ml_model(
        "LabelEncoder", [values], 4, keys_floats=[np.nan, 0.0, 1.0, 1.0], values_int64s=[5, 6, 7, 8]
    )
    check(model, feeds, np.array([5, 6, 8, -1]))


def test_one_hot_of_floats():
    values = np.array([1.9, np.nan, 0, np.inf], np.float32)
    check(
        *ml_model("OneHotEncoder", [values], cats_int64s=[0, 1]),
        np.array([[0, 1], [0, 0], [1, 0], [0, 0]], np.float32),
    )
    with pytest.raises(tercel.TercelError, match="element 1 of the input is not one of the categories"):
        run(*ml_model("OneHotEncoder", [values], cats_int64s=[0, 1], zeros=0))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, np.array([[2.5, -1]], np.float32)),
        ({"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 5}, np.array([[0, 2, 0, -1, 0]])),
    ],
)
def test_cast_map(attributes, expected):
    kind = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model = make_model(
        [helper.make_node("CastMap", ["x"], ["y"], domain="ai.onnx.ml", **attributes)], {"x": kind}, ["y"]
    )
    check(model, {"x": {3: -1.0, 1: 2.5}}, expected)


@pytest.mark.parametrize("rows", [0, 1, 3000])
def test_zip_map(rows):
    scores = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
    expected = [{"no": float(no), "yes": float(yes)} for no, yes in scores]
    assert run(*ml_model("ZipMap", [scores], classlabels_strings=["no", "yes"])) == [expected]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("ArrayFeatureExtractor", [MATRIX, np.array([3])], {}, "index 3 is outside"),
        ("Scaler", [MATRIX], {"offset": [1.0, 2.0]}, '"offset" has 2 entries'),
        ("ZipMap", [MATRIX.astype(np.float32)], {"classlabels_int64s": [1]}, "there are 1 labels"),
        ("LabelEncoder", [MATRIX], {"keys_int64s": [1, 2], "values_floats": [1.0]}, "2 keys, but 1 values"),
        ("LabelEncoder", [MATRIX], {"keys_strings": ["a"], "values_floats": [1.0]}, "the keys are"),
    ],
)
def test_bad_input(op, inputs, attributes, message):
    with pytest.raises(tercel.TercelError, match=message):
        run(*ml_model(op, inputs, **attributes))
