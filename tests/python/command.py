"""Runs the `tercel` command that was built with the package under test."""

import json
import subprocess
from pathlib import Path

import tercel

_PACKAGE = Path(tercel._tercel.__file__).parent
# A wheel carries it inside the package; a build folder, beside it.
COMMAND = next(
    folder / "bin/tercel" for folder in (_PACKAGE, _PACKAGE.parents[1]) if (folder / "bin").is_dir()
)

WRONG_USAGE, BAD_FILE, UNSUPPORTED = 2, 3, 4


def tercel_command(*arguments, code=0):
    """What the command prints: its output if it must succeed, else its complaint."""
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout


def report(*arguments):
    return json.loads(tercel_command(*arguments, "--json"))


def saved(model, path):
    """Writes the model as it is; onnx.save would act on its external data."""
    path.write_bytes(model.SerializeToString())
    return path
