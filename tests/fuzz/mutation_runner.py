"""Run a model in a child process, under caps on memory and time, and say what came of it."""

import _thread
import contextlib
import multiprocessing
import re
import sys
import threading
import traceback
import warnings
from typing import Any, NamedTuple

from onnx_plaidml import Error, Limits, backend

LIMITS = Limits(tensor_bytes=2**24, folded_bytes=2**25, folded_terms=10**8)
"""Low, so that what a mutant may validly ask for takes little time."""
MEMORY_BYTES = 2**32
SECONDS = 120
LOOP_SECONDS = 2
"""A Loop may validly never end. After this long it gets a Ctrl-C, which has to end it."""

_PYTHONS_OWN_WORDS = re.compile(r"\b[A-Z][A-Za-z]+Error: ")


class Outcome(NamedTuple):
    kind: str
    """'result', 'refused' or 'endless'; or one of the faults 'exception', 'crash' and 'hang'."""
    detail: Any
    """The outputs, or a message."""
    is_computed: bool = False
    """Whether the engine had work to do."""


class Runner(contextlib.AbstractContextManager):
    """One child serves until a model kills or stalls it."""

    def __init__(self, engine):
        self._engine, self._child = engine, None

    def run(self, data, feeds):
        if not self._child:
            context = multiprocessing.get_context("spawn")
            self._pipe, other_end = context.Pipe()
            self._child = context.Process(target=_serve, args=(other_end, self._engine))
            self._child.start()
            other_end.close()
        self._pipe.send((data, feeds))
        try:
            if self._pipe.poll(SECONDS):
                return self._pipe.recv()
            outcome = Outcome("hang", f"no answer in {SECONDS} seconds")
        except (EOFError, ConnectionError):
            self._child.join()
            outcome = Outcome("crash", f"the process ended with code {self._child.exitcode}")
        self.__exit__()
        return outcome

    def __exit__(self, *_):
        if self._child:
            self._child.kill()
            self._child.join()
            self._pipe.close()
            self._child = None


def _serve(pipe, engine):
    if sys.platform == "linux":
        import resource

        # Not the address space: a driver reserves much of that for each core's thread.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    warnings.simplefilter("ignore")
    with contextlib.suppress(EOFError):
        while True:
            pipe.send(attempt(*pipe.recv(), engine))


def attempt(data, feeds, engine):
    try:
        rep = backend.prepare(data, engine=engine, limits=LIMITS)
        with _interrupting_loops():
            outputs = list(rep.run(feeds))
        return Outcome("result", outputs, any(p.where == "device" for p in rep.placement()))
    except KeyboardInterrupt:
        return Outcome("endless", "Ctrl-C ended a Loop")
    except Exception as error:
        return Outcome("refused" if _names_its_cause(error) else "exception", _described(error))


def _names_its_cause(error):
    """The plan turns Python's own exceptions into ours, but that is only the last resort."""
    ran_out = isinstance(error.__cause__, MemoryError)
    return isinstance(error, Error) and not ran_out and not _PYTHONS_OWN_WORDS.search(str(error))


def _described(error):
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    ours = [frame for frame in frames if "onnx_plaidml" in frame.filename][-3:]
    places = " > ".join(f"{frame.name}:{frame.lineno}" for frame in ours)
    return f"{type(error).__name__}: {str(error)[:300]} [{places}]"


def _is_in_a_long_loop(frame):
    """On the host or in the interpreter. Kernels do not show their trips."""
    function = frame.f_code.co_name
    counter = {"loop": "trip", "run_scan": "made"}.get(function)
    return frame.f_locals.get(counter, 0) > 100 if counter else function == "launch"


@contextlib.contextmanager
def _interrupting_loops():
    done = threading.Event()

    def watch():
        while not done.wait(LOOP_SECONDS):
            stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
            if any(map(_is_in_a_long_loop, (frame for frame, _ in stack))):
                return _thread.interrupt_main()
        return None

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
