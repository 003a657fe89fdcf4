"""A pytest plugin that makes the Python tests' sessions run in Chromium, on the npm package.

pytest -p in_browser --simd fixed tests/python/test_backend.py
"""

import json
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
from playwright.sync_api import Error as PageError

import tercel
from bench import browser
from tercel.errors import InvalidArgument

BEYOND_THE_PACKAGE = ("JavaScript has no array for", "is not one of float32", "this build")
tercel.isa = lambda: "baseline"  # The page's, whatever this machine has.


def pytest_addoption(parser):
    parser.addoption("--simd", choices=["relaxed", "fixed"], default="relaxed")


def as_in_the_package(provider):
    name, options = (provider, {}) if isinstance(provider, str) else provider
    return {"name": name.removesuffix("ExecutionProvider").lower(), **options}


def session_class(page):
    loaded = []

    def ask(call, *arguments, **options):
        try:
            return call(*arguments, **options)
        except PageError as error:
            if any(reason in error.message for reason in BEYOND_THE_PACKAGE):
                pytest.skip(error.message.splitlines()[0])
            raise InvalidArgument(error.message) from error  # The package's errors have no kinds.

    def describe(values):
        return [SimpleNamespace(name=value["name"], type=value.get("type", "")) for value in values]

    class Session:
        def __init__(self, model, options=None, providers=None):
            self.options = options = options or tercel.SessionOptions()
            self.facts = ask(
                page.load,
                model.SerializeToString() if isinstance(model, onnx.ModelProto) else model,
                referenceKernels=options.reference_kernels,
                intraOpNumThreads=options.intra_op_num_threads,
                precision=options.precision,
                executionProviders=[as_in_the_package(provider) for provider in providers or []],
            )
            loaded.append(self.facts["id"])

        def get_inputs(self):
            return describe(self.facts["inputs"])

        def get_outputs(self):
            return describe(self.facts["outputs"])

        def get_placement(self):
            return [
                {"op_type": entry["opType"], **entry} for entry in page.call("placement", self.facts["id"])
            ]

        def run(self, names, feeds):
            return ask(page.run, self.facts["id"], feeds, names)

        def profile(self, feeds):
            self.run(None, feeds)
            return page.call("profile", self.facts["id"])

        def end_profiling(self):
            events = [
                {"args": {"op_name": step["kernel"]}} for step in page.call("profile", self.facts["id"])
            ]
            Path(self.options.profile_file_prefix).write_text(json.dumps(events))
            return self.options.profile_file_prefix

        def io_binding(self):
            pytest.skip("the package has no IOBinding")

    return Session, loaded


@pytest.fixture(scope="session")
def page(request):
    simd = request.config.getoption("simd")
    with (
        browser.chromium() as chromium,
        browser.engine_page(chromium, "tercel", simd=simd, numThreads=3) as page,
    ):
        assert page.call("info") == {"threads": 3, "simd": simd}
        yield page


@pytest.fixture(autouse=True)
def sessions_in_the_page(page, monkeypatch):
    session, loaded = session_class(page)
    monkeypatch.setattr(tercel, "InferenceSession", session)
    yield
    for session_id in loaded:
        page.call("release", session_id)
