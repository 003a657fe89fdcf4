"""The demo page, built with Vite, with Chromium's fake camera. Screenshots go to .cache/web/screenshots."""

import io
import subprocess

import pytest
from picture_models import answering, mean_colour, yolo_output
from PIL import Image
from playwright.sync_api import expect

from bench import browser, store

SCREENSHOTS = store.ROOT / ".cache/web/screenshots"
expect.set_options(timeout=60_000)

# In a 64x64 input: the nose, then the left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
LEFT_SIDE = [(34, 13), (36, 14), (39, 21), (45, 26), (50, 20), (36, 35), (38, 44), (39, 53)]
FIGURE = [(32, 15), *(point for x, y in LEFT_SIDE for point in ((x, y), (64 - x, y)))]


@pytest.fixture(scope="module")
def address(project, vite):
    subprocess.run([vite, "build"], cwd=project / "web", check=True)
    with browser.serve({"": project / "web/dist"}) as served:
        yield served


@pytest.fixture
def page(chromium, address, request):
    """Also checks that nothing fails, and that the page only fetches its own files."""
    with chromium.new_context(viewport={"width": 1100, "height": 720}) as context:
        requests, errors = [], []
        context.on("request", lambda sent: requests.append((sent.method, sent.url.removeprefix("blob:"))))
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        expect(best(page)).to_have_text("3")
        yield page
        page.screenshot(path=SCREENSHOTS / f"{request.node.name}.png", full_page=True)
        assert not errors
        assert all(method == "GET" and url.startswith((address, "data:")) for method, url in requests)


def best(page):
    return page.locator("#results li:first-child span:first-child")


def open_files(page, field, **contents):
    files = [
        {"name": name.replace("_", "."), "mimeType": "application/octet-stream", "buffer": content}
        for name, content in contents.items()
    ]
    page.set_input_files(field, files)


def png(image):
    image.save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def test_opens_working(page):
    expect(page.locator("#progress")).to_be_hidden()
    expect(page.locator("#speed")).to_contain_text("ms a picture")


@pytest.mark.parametrize(
    "digit, stroke",
    [
        ("7", [(130, 110), (340, 110), (220, 390)]),
        ("0", [(240, 90), (160, 150), (150, 300), (240, 390), (330, 300), (320, 150), (240, 90)]),
    ],
)
def test_drawing_on_a_phone(page, digit, stroke):
    page.set_viewport_size({"width": 390, "height": 800})
    box = page.locator("#view").bounding_box()
    for i, (x, y) in enumerate(stroke):
        page.mouse.move(box["x"] + x * box["width"] / 480, box["y"] + y * box["height"] / 480)
        if i == 0:
            page.mouse.down()
    page.mouse.up()
    expect(best(page)).to_have_text(digit)


def test_webgpu_can_be_chosen(page):
    page.click("#webgpu")
    expect(page.locator("#placement")).to_contain_text("nodes run on google swiftshader")
    expect(page.locator("#webgpu")).to_have_class("chosen")
    open_files(page, "#model-file", colour_onnx=mean_colour(), labels_txt=b"red\ngreen\nblue\n")
    open_files(page, "#picture-file", sky_png=png(Image.new("RGB", (320, 200), "blue")))
    expect(best(page)).to_have_text("blue")
    expect(page.locator("#placement")).to_contain_text("nodes run on google swiftshader")


def test_webgpu_where_there_is_none(page):
    (worker,) = (worker for worker in page.workers if "worker" in worker.url)
    worker.evaluate("delete WorkerNavigator.prototype.gpu")
    page.click("#webgpu")
    expect(page.locator("#error")).to_contain_text("has no WebGPU")
    expect(page.locator("#wasm")).to_have_class("chosen")


def test_labels(page):
    open_files(page, "#model-file", colour_onnx=mean_colour(), labels_txt=b"red\r\ngreen\r\nblue\r\n")
    open_files(page, "#picture-file", lawn_png=png(Image.new("RGB", (320, 200), "green")))
    expect(best(page)).to_have_text("green")


def test_poses_from_the_camera(page):
    output = yolo_output([[32, 33, 42, 46, 0.9, *(value for x, y in FIGURE for value in (x, y, 0.9))]])
    model = answering(output, task="pose", stride="32", names="{0: 'person'}", kpt_shape="[17, 3]")
    open_files(page, "#model-file", pose_onnx=model)
    page.click("#camera")
    expect(best(page)).to_have_text("person")
    expect(page.locator("#speed")).to_contain_text("frames a second")


def test_boxes_on_a_photograph(page):
    if not store.is_exported("yolox_nano"):
        pytest.skip("`make bench` exports YOLOX-nano")
    planes = store.load_inputs("yolox_nano")["images"][0].astype("uint8")
    page.set_input_files("#model-file", store.model_path("yolox_nano"))
    open_files(page, "#picture-file", cat_png=png(Image.fromarray(planes[::-1].transpose(1, 2, 0))))
    expect(best(page)).to_have_text("class 15")  # COCO's cat.


def test_bad_files_leave_it_working(page):
    open_files(page, "#model-file", broken_onnx=b"not a model")
    expect(page.locator("#error")).to_contain_text("ONNX")
    open_files(page, "#picture-file", broken_png=b"not a picture")
    expect(page.locator("#error")).to_contain_text("decoded")
    expect(page.locator("#model-name")).to_contain_text("digits.onnx")
    page.click("#draw")
    expect(page.locator("#results")).to_have_text("Nothing found")
