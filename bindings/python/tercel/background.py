"""Runs jobs on the engine's background threads. Python waits for them at exit, as it does for a thread."""

from __future__ import annotations

import os
import threading

from . import _tercel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class _Jobs:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.unfinished = 0

    def wait(self) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.unfinished == 0)

    def begin(self) -> None:
        with self.changed:
            # Python does not wait for the engine's threads at exit, so this thread waits in their place.
            if self.unfinished == 0:
                threading.Thread(target=self.wait, name="tercel.run_async", daemon=False).start()
            self.unfinished += 1

    def end(self) -> None:
        with self.changed:
            self.unfinished -= 1
            self.changed.notify_all()


_jobs = _Jobs()
_current = threading.local()


def submit(job: Callable[[], object]) -> None:
    """Queues a job. Exit does not wait for the jobs of a daemon thread, nor for those that they submit."""
    is_awaited = (
        _current.is_awaited if hasattr(_current, "is_awaited") else not threading.current_thread().daemon
    )

    def work() -> None:
        _current.is_awaited = is_awaited
        try:
            job()
        finally:
            if is_awaited:
                _jobs.end()

    if is_awaited:
        _jobs.begin()
    _tercel.run_in_background(work)


def _forget_other_threads() -> None:
    global _jobs
    _jobs = _Jobs()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
