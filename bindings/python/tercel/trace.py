"""Profiles in Chrome's trace event format, which Perfetto shows."""

from __future__ import annotations

import json
import os
import tempfile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._tercel import StepProfile


def write_trace(runs: list[list[StepProfile]], prefix: str) -> str:
    """Lays the runs end to end in a new file whose path starts with `prefix`, and returns that path."""
    events = []
    clock = 0
    for steps in runs:
        shift = clock - steps[0]["start_nanoseconds"]
        for step in steps:
            start = shift + step["start_nanoseconds"]
            clock = max(clock, start + step["nanoseconds"])
            events.append(
                {
                    "name": step["node"] or step["kernel"],
                    "cat": "Node",
                    "ph": "X",
                    "pid": os.getpid(),
                    "tid": 0,
                    "ts": start / 1000,
                    "dur": step["nanoseconds"] / 1000,
                    "args": {"op_name": step["kernel"], "origins": step["origins"], "output": step["output"]},
                }
            )
    folder, stem = os.path.split(prefix)
    with tempfile.NamedTemporaryFile(
        "w", dir=folder or ".", prefix=f"{stem}_", suffix=".json", delete=False
    ) as file:
        json.dump(events, file)
    return file.name
