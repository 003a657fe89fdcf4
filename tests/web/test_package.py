"""The package as `npm pack` makes it: in Node, in a Vite app, in a worker, and from another origin."""

import re
import subprocess
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from picture_models import mean_colour, pose_model
from support import parse_model

from bench import browser

MODELS = {
    "pair": "g (float[N] x) => (float[N] minus, float[N] size) { minus = Neg(x) size = Abs(x) }",
    "found": "g (float[N] x) => (int64[1,M] y) { y = NonZero(x) }",
    "filled": """g (int64[R] shape) => (float y) {
        zeros = ConstantOfShape(shape) ones = Exp(zeros) y = ReduceSum<keepdims=0>(ones) }""",
    "zipped": """g (float[1,2] x, string[2] text) => (seq(map(string, float)) y, string[2] same) {
        y = ai.onnx.ml.ZipMap<classlabels_strings=["no", "yes"]>(x) same = Identity(text) }""",
}


def assert_reads_a_one(page, address, isolated):
    page.goto(address)
    page.wait_for_function("globalThis.answers")
    threads = page.evaluate("Math.min(navigator.hardwareConcurrency, 8)") if isolated else 1
    assert page.evaluate("answers") == [{"digit": 1, "threads": threads, "simd": "relaxed"}] * 2


@contextmanager
def dev_server(vite, folder):
    command = [vite, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            lines = (re.sub(r"\x1b\[\d+m", "", line) for line in server.stdout)
            yield next(found[0] for line in lines if (found := re.search(r"http://\S+", line)))
        finally:
            server.terminate()


def test_each_module_is_under_4_mb(project):
    sizes = [path.stat().st_size for path in project.glob("node_modules/tercel/dist/*.wasm")]
    assert len(sizes) == 2 and max(sizes) < 4e6


def test_node(project):
    models = project / "models"
    models.mkdir()
    for name, text in MODELS.items():
        onnx.save(parse_model(text), models / f"{name}.onnx")
    external = parse_model(
        "g (float[1] x) => (float[1000] y) { y = Add(x, w) }", {"w": np.arange(1000, dtype="f")}
    )
    onnx.save(external, models / "external.onnx", save_as_external_data=True, location="weights.bin")
    (models / "pose.onnx").write_bytes(pose_model())
    (models / "colour.onnx").write_bytes(mean_colour())
    # It must also end by itself, with its workers still there.
    subprocess.run(["node", "app/node.test.js"], cwd=project, check=True, timeout=600)


def test_types(project):
    tsc = browser.PACKAGE / "node_modules/.bin/tsc"
    flags = ["--noEmit", "--strict", "--target", "es2022", "--module", "nodenext", "--skipDefaultLibCheck"]
    subprocess.run([tsc, *flags, "app/typed.ts"], cwd=project, check=True)


def test_vite_build(project, vite, chromium):
    subprocess.run([vite, "build"], cwd=project / "app", check=True)
    for headers in (browser.ISOLATION, {}):
        with browser.serve({"": project / "app/dist"}, headers) as address, chromium.new_page() as page:
            assert_reads_a_one(page, address, isolated=bool(headers))


@pytest.mark.parametrize("headers", [browser.ISOLATION, {}], ids=["isolated", "plain"])
def test_vite_dev_server(project, vite, chromium, headers):
    (project / "vite.config.js").write_text(f"export default {{ server: {{ headers: {headers} }} }}")
    with dev_server(vite, project) as address, chromium.new_page() as page:
        assert_reads_a_one(page, address + "app/", isolated=bool(headers))


def test_from_another_origin_with_images(project, chromium):
    shared = {"Access-Control-Allow-Origin": "*"}
    script = """async (url) => {
        const { env, engineInfo, Tensor } = await import(url);
        env.wasm.numThreads = 2;
        const image = new ImageData(Uint8ClampedArray.of(255, 51, 0, 255, 0, 0, 102, 255), 2, 1);
        const tensor = await Tensor.fromImage(image, { tensorFormat: "BGR" });
        const again = await Tensor.fromImage(tensor.toDataURL({ format: "BGR" }), { tensorLayout: "NHWC" });
        return [(await engineInfo()).threads, tensor.dims, [...tensor.data], [...again.data]];
    }"""
    with (
        browser.serve({"": project / "node_modules/tercel/dist"}, shared) as other,
        browser.serve({"": b""}) as address,
        chromium.new_page() as page,
    ):
        page.goto(address)
        threads, dims, planes, pixels = page.evaluate(script, f"{other}/index.js")
    assert (threads, dims) == (2, [1, 3, 1, 2])
    assert planes == pytest.approx([0, 0.4, 0.2, 0, 1, 0]) and pixels == pytest.approx([1, 0.2, 0, 0, 0, 0.4])
