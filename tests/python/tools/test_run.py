"""`tercel run` on photos and CSV files."""

import csv

import numpy as np
import pytest
from command import BAD_FILE, WRONG_USAGE, report, saved, tercel_command
from picture_models import mean_colour, pose_model
from PIL import Image, ImageOps
from support import parse_model

from tercel import tools

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8).repeat(8, 0).repeat(8, 1)


@pytest.mark.parametrize("ending", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_a_photo_upright(tmp_path, ending, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x10F], exif[0x112] = "A camera", orientation
    Image.fromarray(PIXELS).save(path := tmp_path / f"photo.{ending}", exif=exif)
    np.testing.assert_allclose(
        tools.read_photo(path), np.int16(ImageOps.exif_transpose(Image.open(path))), atol=1
    )


@pytest.mark.parametrize(
    ("mode", "ending"),
    [("L", "jpg"), ("RGB", "JPEG"), ("CMYK", "jpg"), ("RGBA", "png"), ("P", "png"), ("I;16", "png")],
)
def test_each_kind_of_photo_feeds_a_classifier(tmp_path, mode, ending):
    flat = Image.new("RGB", (20, 12), (51, 204, 102))
    photo = Image.new(mode, (20, 12), 0x6666) if mode == "I;16" else flat.convert(mode)
    photo.save(path := tmp_path / f"photo.{ending}", progressive=True, quality=100)
    (model := tmp_path / "m.onnx").write_bytes(mean_colour())
    means = report("run", model, path, "--output", "mean", "--mean", "0", "--deviation", "1")["mean"][
        "values"
    ]
    np.testing.assert_allclose(
        means, 0x66 if mode == "I;16" else photo.convert("RGB").getpixel((0, 0)), atol=1.01
    )


def test_classes_boxes_and_the_annotated_picture(tmp_path):
    Image.new("RGB", (128, 128), (20, 250, 90)).save(photo := tmp_path / "photo.png")
    (model := tmp_path / "m.onnx").write_bytes(mean_colour())
    (tmp_path / "labels.txt").write_bytes(b"\xef\xbb\xbfred\r\ngreen\r\nblue\r\n")
    found = report("run", model, photo, "--labels", tmp_path / "labels.txt")
    assert [answer["label"] for answer in found["answers"]] == ["green", "blue", "red"]
    assert "assumed: 8x8 NCHW RGB" in tercel_command("run", model, photo)

    model.write_bytes(pose_model())
    for out in (tmp_path / "out.png", tmp_path / "out.jpg"):
        (answer,) = report("run", model, photo, "-o", out)["answers"]
        assert (answer["label"], answer["box"]) == ("person", [44, 56, 84, 72])
        changed = np.abs(np.int16(Image.open(out)) - (20, 250, 90)).max(axis=2) > 60
        assert changed[71, 44:84].all() and changed[56:72, 44].all() and not changed[80:].any()
    assert tools.run_photo(model, photo)["answers"] == [answer]
    assert "is an input" in tercel_command("run", model, photo, "-o", photo, code=WRONG_USAGE)
    photo.write_bytes(photo.read_bytes()[:60])
    assert "photo.png" in tercel_command("run", model, photo, code=BAD_FILE)


SUMS = parse_model(
    "g (float[N,2] x) => (float[N,1] y) { y = MatMul(x, w) }", {"w": np.float32([[1], [10]])}, 18
)


def on_table(tmp_path, contents, *options, model=SUMS, code=0):
    (tmp_path / "rows.csv").write_bytes(contents)
    return tercel_command(
        "run", saved(model, tmp_path / "m.onnx"), tmp_path / "rows.csv", *options, code=code
    )


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        (b"1.5,2\n3,4", []),
        (b'\xef\xbb\xbf"a","b"\r\n"1.5", 2 \r\n\r\n+3,4e0\r\n,\r\n', []),
        (b"Sales, by shop;;\n;;\n;a;b\n;1.5;2\n;3;4\n", []),
        (b"a\tb\r1.5\t2\r3\t4\r", []),
        (b'id,B,a\n"x\ny",2,1.5\nz,4,3\n', ["--columns", "a,b"]),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, contents, options):
    assert on_table(tmp_path, contents, *options) == "y\n21.5\n43\n"


@pytest.mark.parametrize(
    ("contents", "code", "cause"),
    [
        (b"a;b\r\n\r\n1,5;2\r\n", WRONG_USAGE, 'row 3, column 1: "1,5" is not a number; if its comma'),
        (b"1,n/a\n3,4\n", WRONG_USAGE, 'row 1, column 2: "n/a"'),
        (b"id,a,b\n1,2,3\n", WRONG_USAGE, "takes 2 columns, but 3"),
        (b"1,2\n3\n", WRONG_USAGE, "row 2 has only 1"),
        (b'1,2\n3,"4\n', BAD_FILE, "row 2: a quotation mark"),
        ("a,b\n1,2\n".encode("utf-16"), BAD_FILE, "not UTF-8"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, contents, code, cause):
    assert cause in on_table(tmp_path, contents, code=code)


def test_decimal_commas_and_empty_cells(tmp_path):
    assert on_table(tmp_path, b"a;b\n1,5;2\n;4\n", "--decimal-comma") == 'y\n"21,5"\nnan\n'
    assert tools.run_table(saved(SUMS, tmp_path / "m.onnx"), [[1.5, 2]])["rows"] == [["y"], ["21.5"]]


def test_text_stays_text(tmp_path):
    model = parse_model(
        """g (string[1,1] name, int64[1] age) => (string[1,1] same, seq(map(string,float)) odds) {
            same = Identity(name) a = Cast<to=1>(age) b = Unsqueeze<axes=[0]>(a)
            odds = ai.onnx.ml.ZipMap<classlabels_strings=["old"]>(b) }""",
        opset={"": 11, "ai.onnx.ml": 1},
    )
    texts = {"=1+1": "'=1+1", "@x": "'@x", "007": "'007", "1-2": "'1-2", "12": "12", 'é,"b"': 'é,"b"'}
    quoted = "".join('-3.0,"{}"\n'.format(text.replace('"', '""')) for text in texts)
    on_table(tmp_path, f"Age,Name\n{quoted}".encode(), "-o", tmp_path / "out.csv", model=model)
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["same", "odds[old]"], *([text, "-3"] for text in texts.values())]
