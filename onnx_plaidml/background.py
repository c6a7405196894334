"""Work that nobody waits for: one job at a time, on a thread that lives while there are jobs.

A job calls `checkpoint` wherever it holds no lock. There it gives way to runs, stands still while
the process forks, and ends when the process does.
"""

import atexit
import collections
import contextvars
import functools
import logging
import os
import sys
import threading
import time
from collections.abc import Callable

_log = logging.getLogger(__name__)

_SHARE_BESIDE_RUNS = 0.25
"""Of the time, while runs follow each other without a break."""
_BURST_SECONDS = 0.03
_NAP_SECONDS = 0.005
_SWITCH_SECONDS = 1e-4
"""A run needs the GIL several times, and by default would wait 5 ms for it each time."""
_MOST_SECONDS_FOR_A_FORK = 10
"""Another library's fork handler may hold a lock that the job needs to reach a checkpoint."""


class _Ended(BaseException):
    """The process is exiting."""


class _Worker:
    def __init__(self) -> None:
        self.thread: threading.Thread | None = None
        self.busy_until = 0.0
        self._jobs: collections.deque[Callable[[], object]] = collections.deque()
        self._starting = threading.Lock()
        self._working = threading.Lock()
        self._forking: dict[int, bool] = {}
        """The threads that are forking, and whether each has stopped the job."""
        self._is_ending = False
        self._resumed = self._usual_switch = 0.0

    def submit(self, job: Callable[[], object]) -> None:
        with self._starting:
            if self._is_ending:
                return
            self._jobs.append(functools.partial(contextvars.copy_context().run, job))
            if self.thread is None or not self.thread.is_alive():
                _watch_forks(len(sys.modules))
                self.thread = threading.Thread(target=self._serve, name=__name__, daemon=True)
                try:
                    self.thread.start()
                except RuntimeError as error:  # the job stays, for the next thread
                    _log.info("No thread for background work: %s", error)

    def wait(self) -> None:
        while (thread := self.thread) and thread.is_alive():
            time.sleep(_NAP_SECONDS)

    def end(self) -> None:
        self._is_ending = True
        self.wait()

    def checkpoint(self) -> None:
        now = time.perf_counter()
        worked = now - self._resumed
        if self._forking or worked > _BURST_SECONDS:
            rested = now + worked * (1 / _SHARE_BESIDE_RUNS - 1)
            self._pause()
            try:
                while self._forking or time.perf_counter() < min(rested, self.busy_until):
                    time.sleep(_NAP_SECONDS)
                    if self._is_ending:
                        break
            finally:
                self._resume()
        if self._is_ending:
            raise _Ended

    def before_fork(self) -> None:
        caller = threading.get_ident()
        if caller not in self._forking and threading.current_thread() is not self.thread:
            self._forking[caller] = False
            self._forking[caller] = self._working.acquire(timeout=_MOST_SECONDS_FOR_A_FORK)

    def after_fork(self) -> None:
        if self._forking.pop(threading.get_ident(), False):
            self._working.release()

    def _serve(self) -> None:
        while job := self._next_job():
            self._resume()
            try:
                job()
            except _Ended:
                pass
            except Exception:
                _log.info("A job in the background failed", exc_info=True)
            finally:
                del job
                self._pause()

    def _next_job(self) -> Callable[[], object] | None:
        with self._starting:
            if self._jobs and not self._is_ending and self.thread is threading.current_thread():
                return self._jobs.popleft()
            if self.thread is threading.current_thread():
                self.thread = None
            return None

    def _resume(self) -> None:
        self._working.acquire()
        self._resumed, self._usual_switch = time.perf_counter(), sys.getswitchinterval()
        if self._usual_switch > _SWITCH_SECONDS:
            sys.setswitchinterval(_SWITCH_SECONDS)

    def _pause(self) -> None:
        # Python keeps whole microseconds, rounded down. Another value is the program's own.
        if abs(sys.getswitchinterval() - _SWITCH_SECONDS) < 2e-6:
            sys.setswitchinterval(self._usual_switch + 5e-7)
        self._working.release()


_worker = _Worker()


def submit(job: Callable[[], object]) -> None:
    """Run the job later, with the caller's context variables. A forked child drops it."""
    _worker.submit(job)


def wait() -> None:
    """Until all jobs are done."""
    _worker.wait()


def is_current() -> bool:
    """Whether a job is calling."""
    return _worker.thread is not None and _worker.thread is threading.current_thread()


def checkpoint(*_: object) -> None:
    """Long work calls this between its steps. It does nothing outside a job."""
    if is_current():
        _worker.checkpoint()


def note_run(start: float, end: float) -> None:
    """A run took this time, by `perf_counter`. If another follows at once, jobs give way to it."""
    _worker.busy_until = end + 2 * (end - start) + _NAP_SECONDS


@functools.lru_cache(1)
def _watch_forks(modules: int) -> None:
    """The latest handler runs first. Ours must precede those that take a lock, as imports add."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lambda: _worker.before_fork(),
            after_in_parent=lambda: _worker.after_fork(),
            after_in_child=_start_afresh,
        )


def _start_afresh() -> None:
    global _worker
    _worker = _Worker()


atexit.register(lambda: _worker.end())
