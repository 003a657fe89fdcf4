"""ray_cluster.py FOLDER: runs the Ray example on a cluster of this machine alone, and checks its scores."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tercel

EXAMPLES = Path(__file__).parents[3] / "examples"
MODEL = EXAMPLES / "digits" / "digits.onnx"
FOLDER = Path(sys.argv[1])
ROWS = 20_000

# Without this file in the home folder, Ray asks the clouds' metadata services where it runs, even with its
# usage statistics off. The last setting keeps it on the loopback address, on Linux too.
(FOLDER / "ray_bootstrap_config.yaml").write_text("{}")
os.environ |= {"HOME": str(FOLDER), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

import ray  # noqa: E402

pixels = np.random.default_rng(0).integers(0, 17, (ROWS, 64))
features = {f"p{i}": pixels[:, i] for i in range(64)}
table = pa.table({"label": np.arange(ROWS)} | features)
(FOLDER / "in").mkdir()
for part in range(4):
    pq.write_table(table.slice(part * ROWS // 4, ROWS // 4), FOLDER / "in" / f"{part}.parquet")

cluster = ray.init("local", num_cpus=3, num_gpus=0, object_store_memory=200 << 20, include_dashboard=False)
try:
    assert cluster["address"].startswith("127.0.0.1:")
    command = [sys.executable, EXAMPLES / "ray_data" / "score.py", MODEL, FOLDER / "in", FOLDER / "out"]
    environment = os.environ | {"RAY_ADDRESS": cluster["address"]}
    subprocess.run([*command, "--workers", "2", "--features", *features], env=environment, check=True)
finally:
    ray.shutdown()

scored = pq.read_table(FOLDER / "out").sort_by("label")
labels, probabilities = tercel.InferenceSession(MODEL).run(None, {"pixels": pixels.astype(np.float32)})
np.testing.assert_array_equal(scored["label"], np.arange(ROWS))
np.testing.assert_array_equal(scored["model_label"], labels)
np.testing.assert_allclose(np.array(scored["model_probabilities"].to_pylist()), probabilities, atol=1e-5)
