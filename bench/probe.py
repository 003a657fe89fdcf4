"""`python -m bench.probe ENGINE MODEL THREADS` measures one cold start, and prints it as JSON.

It reads Linux's /proc. NumPy and the inputs are loaded before the clock starts.
"""

import json
import sys
import time
from pathlib import Path

from bench import engines, store

IDLE_SECONDS = 0.3


def peak_bytes() -> int:
    """Not getrusage's figure, which starts from the parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def thread_clocks() -> list[int]:
    """Linux's CPU clock for each thread. These are exact, where the process's lags by a tick."""
    return [~int(task.name) << 3 | 6 for task in Path("/proc/self/task").iterdir()]


def main(engine: str, name: str, threads: str) -> None:
    feed = store.load_inputs(name)
    start = time.perf_counter()
    run = engines.ENGINES[engine].load(store.model_path(name), int(threads))
    run(feed)
    first_answer = time.perf_counter() - start
    run(feed)
    clocks = thread_clocks()
    run(feed)
    before = sum(map(time.clock_gettime, clocks))
    time.sleep(IDLE_SECONDS)
    burnt = sum(map(time.clock_gettime, clocks)) - before
    print(json.dumps({"first_answer": first_answer, "peak": peak_bytes(), "burnt": burnt}))


if __name__ == "__main__":
    main(*sys.argv[1:])
