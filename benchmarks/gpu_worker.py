"""A process that calls functions for `gpu_compare.py`, which outlives their crashes and hangs."""

import multiprocessing
import pkgutil
import signal

_LONGEST_REASON = 300
_SECONDS_TO_EXIT = 5


class Failure(Exception):
    """A call raised, crashed or took too long."""


class Worker:
    """Its process starts at the first call, and again after a failure."""

    def __init__(self):
        self._process = None

    def call(self, timeout, function, *arguments):
        """`function` is 'module:name', so that only this process imports it."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, far_end = context.Pipe()
            self._process = context.Process(target=_serve, args=[far_end], daemon=True)
            self._process.start()
            far_end.close()
        try:
            self._pipe.send((function, arguments))
            is_done = self._pipe.poll(timeout)
            result, reason = self._pipe.recv() if is_done else (None, f"it took over {timeout:g} s")
        except (EOFError, OSError):
            result, reason = None, "its process crashed"
        if reason:  # after which the driver's state is in doubt
            self.close()
            raise Failure(reason)
        return result

    def close(self):
        if process := self._process:
            self._process = None
            self._pipe.close()
            process.join(_SECONDS_TO_EXIT)
            process.kill()


def _serve(pipe):
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends even a call that is in a driver
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((pkgutil.resolve_name(function)(*arguments), None))
        except Exception as error:
            words = " ".join(str(error).split())[:_LONGEST_REASON]
            pipe.send((None, f"{type(error).__name__}: {words}"))
