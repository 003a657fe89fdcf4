"""Exports or downloads the models that the cache lacks.

Each of the recipe modules beside this one runs in an environment of its own.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from bench import catalog, store
from bench.export import environments

Cases = dict[str, store.Feed]
"""Inputs by name: "" is the one that benchmarks time, and tests run them all."""

Recipe = Callable[[Path], Cases]
"""Writes a model to the given path, and returns its inputs."""

YOLOX = Path(os.environ.get("YOLOX") or store.ROOT.parent / "shared/models/yolox_nano.onnx")
NO_YOLOX = "yolox_nano is skipped: set YOLOX to the path of Megvii's yolox_nano.onnx"

EXPORTER_SETTINGS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONWARNINGS": "ignore",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": str(environments.CACHE),
    "YOLO_OFFLINE": "true",  # Also stops its usage reports.
    "YOLOX": str(YOLOX.resolve()),
}


def ensure(names: Sequence[str]) -> list[str]:
    """Exports those that are missing. Returns the names, less YOLOX if nobody supplied it."""
    if "yolox_nano" in names and not (store.is_exported("yolox_nano") or YOLOX.is_file()):
        print(NO_YOLOX, file=sys.stderr)
        names = [name for name in names if name != "yolox_nano"]
    wanted = {*names, *map(catalog.float_source, names)}
    for module, offered in catalog.RECIPE_MODULES.items():
        if missing := [name for name in offered if name in wanted and not store.is_exported(name)]:
            subprocess.run(
                [environments.python_for(module), "-m", "bench.export.worker", module, *missing],
                cwd=store.ROOT,
                env=os.environ | EXPORTER_SETTINGS,
                stdout=sys.stderr,
                check=True,
            )
    return list(names)
