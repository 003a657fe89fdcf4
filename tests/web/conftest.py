import shutil
import subprocess

import pytest

from bench import browser
from bench.store import ROOT


@pytest.fixture(scope="session")
def chromium():
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with browser.chromium(*camera, browser.SOFTWARE_WEBGPU) as started:
        yield started


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder outside the checkout with the package installed from `npm pack`, a test app and the demo."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text('{"private": true, "type": "module"}')
    npm = ["npm", "--silent", "--no-audit", "--no-fund"]
    subprocess.run([*npm, "pack", "--ignore-scripts", browser.PACKAGE], cwd=folder, check=True)
    subprocess.run([*npm, "install", *folder.glob("*.tgz")], cwd=folder, check=True)
    shutil.copytree(ROOT / "tests/web/app", folder / "app")
    for example in ("web", "digits"):
        ignored = shutil.ignore_patterns("node_modules", "dist")
        shutil.copytree(ROOT / "examples" / example, folder / example, ignore=ignored)
    return folder


@pytest.fixture(scope="session")
def vite():
    return browser.PACKAGE / "node_modules/.bin/vite"
