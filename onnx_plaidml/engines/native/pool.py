"""The threads that help with runs: one pool for each process. `pool.ll` is what they do.

Helpers are started through Python's C interface, which is the same on every system, but they never
enter the interpreter. So they need no GIL, and nothing waits for them at exit.
"""

import ctypes
import functools
import importlib.resources
import mmap
import os
import sys
import threading
from typing import Any

import numpy as np

from onnx_plaidml.engines.native import jit
from onnx_plaidml.engines.native.block import Block
from onnx_plaidml.engines.native.printer import THREAD_SCRATCH_BYTES
from onnx_plaidml.engines.native.spelling import external
from onnx_plaidml.locks import new_lock

MOST_THREADS = 256
LINE_BYTES = 128
_TEAMS = 64
_TEAM_BYTES = (2 + MOST_THREADS) * LINE_BYTES
_NO_THREAD = ctypes.c_ulong(-1).value

_Pointer = ctypes.c_void_p


def _of_python(name: str, result: Any, *parameters: Any) -> Any:
    """A function object of our own, since `pythonapi`'s are shared with other libraries."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


class Pool:
    def __init__(self) -> None:
        code = _code()
        self.lead = ctypes.CFUNCTYPE(ctypes.c_int64, *[_Pointer] * 3)(code.address_of("lead"))
        self.abandon = ctypes.CFUNCTYPE(None, *[_Pointer] * 2)(code.address_of("abandon"))
        self._help = code.address_of("help")
        self._teams = _forever(_pages(_TEAMS * _TEAM_BYTES))
        self._state = _forever(_pages((1 + MOST_THREADS) * LINE_BYTES))
        self._state.words[3:5] = _TEAM_BYTES, self._teams.address
        self.address = self._state.address
        self.threads = 1
        self._growing = new_lock()

    def grow(self, threads: int) -> None:
        """If the system allows no more threads, the others take their share of the work."""
        with self._growing:
            while self.threads < threads:
                self.threads += 1
                try:
                    self._start(self.threads - 1)
                except MemoryError:
                    self.threads = threads

    def _start(self, seat: int) -> None:
        scratch = _forever(_pages(THREAD_SCRATCH_BYTES))
        lock = _of_python("PyThread_allocate_lock", _Pointer)()
        if not lock:
            raise MemoryError
        _of_python("PyThread_acquire_lock", ctypes.c_int, _Pointer, ctypes.c_int)(lock, 0)
        offset = (1 + seat) * LINE_BYTES
        self._state.words[offset // 8 :][:4] = self.address, scratch.address, lock, seat
        start = _of_python("PyThread_start_new_thread", ctypes.c_ulong, _Pointer, _Pointer)
        if start(self._help, self.address + offset) == _NO_THREAD:
            raise MemoryError


class _Caller(threading.local):
    @functools.cached_property
    def scratch(self) -> Block:
        return _pages(THREAD_SCRATCH_BYTES)


caller = _Caller()
_pool: Pool | None = None
_starting = new_lock()


def current() -> Pool:
    global _pool
    if _pool is None:
        with _starting:
            _pool = _pool or Pool()
    return _pool


def _forget() -> None:
    """A forked child has none of the helpers."""
    global _pool
    _pool = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


@functools.cache
def _code() -> jit.Code:
    is_windows, is_new = sys.platform == "win32", sys.version_info >= (3, 13)
    system = ctypes.CDLL("kernel32" if is_windows else None)
    jit.provide("yield", system.SwitchToThread if is_windows else system.sched_yield)
    jit.provide("acquire", ctypes.pythonapi.PyThread_acquire_lock)
    jit.provide("release", ctypes.pythonapi.PyThread_release_lock)
    clock = "PyTime_PerfCounterRaw" if is_new else "_PyTime_GetPerfCounter"
    jit.provide("clock", getattr(ctypes.pythonapi, clock))
    return _forever(jit.Code(source(jit.host().is_x86, is_new), jit.host(), is_standing=True))


def source(is_x86: bool, clock_takes_pointer: bool) -> str:
    text = importlib.resources.files(__package__).joinpath("pool.ll").read_text("utf-8")
    hint, kind, value = ("x86.sse2.pause", "", "") if is_x86 else ("aarch64.hint", "i32", "1")
    text += f"declare void @llvm.{hint}({kind})\n"
    text += f"define internal void @relax() {{ call void @llvm.{hint}({kind} {value}) ret void }}\n"
    clock = f"@{external('clock')}"
    if clock_takes_pointer:
        text += f"declare i32 {clock}(ptr)\n"
        reading = f"%cell = alloca i64 call i32 {clock}(ptr %cell) %time = load i64, ptr %cell"
    else:
        text += f"declare i64 {clock}()\n"
        reading = f"%time = call i64 {clock}()"
    return text + f"define internal i64 @now() {{ {reading} ret i64 %time }}\n"


def _pages(size: int) -> Block:
    """Zeros that take up no memory until they are written."""
    try:
        return Block(np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8))
    except OSError as error:
        raise MemoryError(f"a thread needs {size:,} bytes") from error


def _forever(thing: Any) -> Any:
    """A helper may still be spinning while the interpreter clears its modules."""
    _of_python("Py_IncRef", None, ctypes.py_object)(thing)
    return thing
