"""The page of `tercel view`, in headless Chromium."""

import os
import shutil

import numpy as np
import pytest
from command import saved, tercel_command
from onnx import helper
from playwright.sync_api import sync_playwright
from support import make_model, parse_model

from tercel import tools


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a model's page, which must raise no error and ask for nothing else."""
    page, events = browser.new_page(), []
    page.on("pageerror", lambda error: events.append(error))
    page.on("request", lambda request: events.append(request.url))

    def opened(model, *options):
        tercel_command("view", saved(model, tmp_path / "m.onnx"), *options)
        page.goto((tmp_path / "m.onnx.html").as_uri())
        return page

    yield opened
    assert events == [(tmp_path / "m.onnx.html").as_uri()]


def test_three_thousand_nodes_can_be_searched_moved_and_zoomed(show):
    nodes = []
    for i in range(1000):
        nodes += [
            helper.make_node("Relu", [f"v{i}"], [f"a{i}"], f"left{i}"),
            helper.make_node("Mul", [f"v{i}", "v0"], [f"b{i}"], f"right{i}"),
            helper.make_node("Add", [f"a{i}", f"b{i}"], [f"v{i + 1}"], f"join{i}"),
        ]
    page = show(make_model(nodes, {"v0": (np.float32, ["N"])}, ["v1000"]))
    places = page.eval_on_selector_all(
        ".node", "all => all.map(node => node.getBoundingClientRect().toJSON())"
    )
    places.sort(key=lambda place: (round(place["y"]), place["x"]))
    assert len(places) == 3002
    assert all(a["right"] < b["x"] or a["bottom"] < b["y"] for a, b in zip(places, places[1:], strict=False))

    page.fill("#search", "RIGHT777")
    page.press("#search", "Enter")
    assert all(text in page.inner_text("#panel") for text in ("Mul", "right777", "v777", "float32[N]"))
    before = page.locator(".selected rect").bounding_box()
    assert 0 < before["y"] < 720
    page.mouse.move(50, 300)
    page.mouse.down()
    page.mouse.move(90, 330, steps=4)
    page.mouse.up()
    after = page.locator(".selected rect").bounding_box()
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((40, 30), abs=1)
    page.click("#zoom-in")
    assert page.locator(".selected rect").bounding_box()["width"] > 1.3 * before["width"]


def test_names_stay_text(show):
    name = "</script><img src=x><!-- & \"é' MODEL_AS_JSON"
    node = helper.make_node("<b>Op", [name], ["y"], name, domain="mine", note=name)
    page = show(make_model([node], {name: (np.float32, [2])}, ["y"]))
    page.locator(".node", has_text="<b>Op").click()
    assert page.inner_text("#panel").count(name) == 3
    assert page.locator("img, b").count() == 0


def test_a_profile_shows_fusion_and_time(show, tmp_path):
    text = (
        "g (float[N,8,32,32] x) => (y) { [filter] c = Conv(x, w) [gate] s = Sigmoid(c) [mix] y = Mul(c, s) }"
    )
    page = show(parse_model(text, {"w": np.ones((8, 8, 3, 3), np.float32)}, 18), "--profile")
    assert page.locator(".node.fused").all_text_contents() == ["Sigmoidfused", "Mulfused"]
    conv = page.locator(".node", has_text="Conv")
    assert "µs" in conv.text_content() and "hsl" in conv.get_attribute("style")
    conv.click()
    assert "FUSED WITH\ngate" in page.inner_text("#panel")
    tools.view(tmp_path / "m.onnx", tmp_path / "again.html", profile=True)
    assert '"nodes":["filter",' in (tmp_path / "again.html").read_text()


def test_subgraphs_open(show):
    page = show(
        parse_model("""g (bool c, float[2] x) => (y) { [choose] y = If(c) <
            then_branch = t () => (p) { p = Sin(x) }, else_branch = e () => (q) { q = Cos(x) }> }""")
    )
    page.locator(".node", has_text="If").click()
    page.get_by_role("button", name="else_branch").click()
    assert page.locator(".node", has_text="Cos").count() == 1
    page.fill("#search", "sin")
    page.press("#search", "Enter")
    assert page.input_value("#graphs") == "choose: then_branch"
