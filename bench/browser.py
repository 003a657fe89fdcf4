"""Headless Chromium, a server on this machine for it, and sessions that run in its page."""

import base64
import mimetypes
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

from bench.store import ROOT

PACKAGE = ROOT / "bindings" / "web"
ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
SOFTWARE_WEBGPU = "--enable-unsafe-webgpu"
"""Makes Chromium offer SwiftShader where it has no GPU."""
MEDIA_TYPES = {".mjs": "text/javascript", ".wasm": "application/wasm"}
SCRIPTS = {"tercel": "/tercel/index.js", "ort": "/ort/ort.wasm.min.mjs"}
# Larger tensors go through the server: the browser ends a debugging connection on a message of 100 MB.
MOST_INLINE_BYTES = 1 << 16
Routes = dict[str, Path | bytes]


@contextmanager
def serve(routes: Routes, headers: Mapping[str, str] = ISOLATION) -> Iterator[str]:
    """Gives the server's address. A route is a first name in the path: a file, a folder or bytes."""

    def content(path: str) -> bytes | None:
        first, _, rest = path[1:].partition("/")
        target, rest = (routes[first], rest) if first in routes else (routes.get(""), path[1:])
        if not isinstance(target, Path):
            return None if rest else target
        file = target / rest / "index.html" if (target / rest).is_dir() else target / rest
        return file.read_bytes() if ".." not in rest and file.is_file() else None

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path = unquote(urlsplit(self.path).path)
            body = content(path)
            kind = MEDIA_TYPES.get(Path(path).suffix) or mimetypes.guess_type(path)[0] or "text/html"
            self.send_response(404 if body is None else 200)
            for name, value in {**headers, "Content-Type": kind, "Content-Length": len(body or b"")}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body or b"")

        def do_PUT(self) -> None:
            routes[self.path[1:]] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def chromium(*flags: str) -> Iterator[Browser]:
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        with playwright.chromium.launch(executable_path=path, args=["--disable-gpu", *flags]) as browser:
            yield browser


def encode(value: Any, routes: Routes) -> Any:
    """As bench/browser.js reads a value."""
    if value is None or isinstance(value, list):
        return value and [encode(item, routes) for item in value]
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        return {"type": "string", "dims": list(array.shape), "data": array.ravel().tolist()}
    data = array.tobytes()
    if array.dtype.name.endswith("int4"):
        halves = np.frombuffer(data + b"\0" * (len(data) % 2), np.uint8) & 15
        data = (halves[::2] | halves[1::2] << 4).tobytes()
    tensor = {"type": array.dtype.name, "dims": list(array.shape)}
    if len(data) <= MOST_INLINE_BYTES:
        return {**tensor, "data": base64.b64encode(data).decode()}
    route = f"tensor{len(routes)}"
    routes[route] = data
    return {**tensor, "route": route}


def decode(value: Any, routes: Routes) -> Any:
    if value is None or isinstance(value, list):
        return value and [decode(item, routes) for item in value]
    if "entries" in value:
        return dict(value["entries"])
    if value["type"] == "string":
        return np.array(value["data"], object).reshape(value["dims"])
    sent = routes[value["route"]] if "route" in value else base64.b64decode(value["data"])
    assert isinstance(sent, bytes)
    data = np.frombuffer(sent, np.uint8)
    if value["type"].endswith("int4"):
        data = np.stack([data & 15, data >> 4], 1).ravel()[: int(np.prod(value["dims"]))]
    return data.view(value["type"]).reshape(value["dims"])


class EnginePage:
    """A page that has imported one engine."""

    def __init__(self, page: Page, routes: Routes) -> None:
        self.page, self.routes = page, routes

    def call(self, name: str, *arguments: Any) -> Any:
        return self.page.evaluate("([name, ...rest]) => calls[name](...rest)", [name, *arguments])

    def load(self, model: Path | bytes, **options: Any) -> dict[str, Any]:
        self.routes["model.onnx"] = model
        return dict(self.call("load", "/model.onnx", options))

    def run(self, session: int, feed: Mapping[str, Any], names: list[str] | None = None) -> list[Any]:
        for route in [route for route in self.routes if route.startswith("tensor")]:
            del self.routes[route]
        feeds = {name: encode(value, self.routes) for name, value in feed.items()}
        outputs = self.call("run", session, feeds, names, MOST_INLINE_BYTES)
        return [decode(output, self.routes) for output in outputs]


@contextmanager
def engine_page(
    browser: Browser, engine: str, headers: Mapping[str, str] = ISOLATION, **flags: Any
) -> Iterator[EnginePage]:
    """`flags` go into the engine's env.wasm."""
    routes: Routes = {
        "": b"<!doctype html><title>Engine</title>",
        "browser.js": Path(__file__).with_suffix(".js"),
        "tercel": PACKAGE / "dist",
        "ort": PACKAGE / "node_modules" / "onnxruntime-web" / "dist",
    }
    with serve(routes, headers) as address, browser.new_page() as page:
        page.goto(address)
        start = "async (given) => { globalThis.calls = await (await import('/browser.js')).start(...given); }"
        page.evaluate(start, [SCRIPTS[engine], flags])
        yield EnginePage(page, routes)
