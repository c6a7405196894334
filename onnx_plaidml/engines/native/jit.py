"""From LLVM IR to machine code in this process, with no linker and no file."""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm

from onnx_plaidml import cache
from onnx_plaidml.engines.native import machine
from onnx_plaidml.engines.native.processor import Processor
from onnx_plaidml.engines.native.spelling import LIBRARY_FUNCTIONS, external
from onnx_plaidml.errors import DeviceError

NAME = "LLVM {}.{}".format(*llvm.llvm_version_info)

_PASSES = ("sroa", "simplify_cfg", "loop_unroll", "instruction_combine", "simplify_cfg")
"""The printer has already hoisted and shared what it can, so LLVM's long pipelines gain nothing."""
_BYTES_TO_COMPILE = 48 * 1024 * 1024
_BYTES_FOR_EACH_CHARACTER = 100
_BYTES_TO_LOAD = 4 * 1024 * 1024

# llvmlite takes a lock of its own in each call, which a forked child must not inherit closed.
_in_llvm = threading.RLock()
_emitting: dict[int, int] = {}
"""The threads that are in LLVM without that lock, and the bytes that each may need."""
_forking: set[int] = set()
"""While a thread is here, no other joins those."""


def _before_fork() -> None:
    _forking.add(threading.get_ident())
    _in_llvm.acquire()
    while _emitting:
        _in_llvm.release()  # a finaliser in one of those threads may need it
        time.sleep(0.001)
        _in_llvm.acquire()
    _forking.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_in_llvm.release, after_in_child=_in_llvm.release
    )


@functools.cache
def host() -> Processor:
    """Raises DeviceError if generated code cannot run here."""
    with _in_llvm:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features: dict[str, bool] = {}
        with contextlib.suppress(RuntimeError):  # on some systems the name implies them
            features = llvm.get_host_cpu_features()
        present = frozenset(name for name, is_present in features.items() if is_present)
        triple, name = llvm.get_process_triple(), llvm.get_host_cpu_name()
        processor = Processor(triple, name, present, machine.cache_sizes()[0])
        if not (processor.is_x86 or processor.is_arm):
            raise DeviceError(f"it is for x86-64 and 64-bit Arm, but this is {triple}")
        try:
            llvm.check_jit_execution()
        except OSError as error:
            raise DeviceError(f"this process may not run generated code: {error}") from error
        library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
        for function in LIBRARY_FUNCTIONS:
            provide(function, getattr(library, function))
    return processor


def provide(name: str, function: Any) -> None:
    """Let generated code call a C function, as `spelling.external` names it."""
    with _in_llvm:
        llvm.add_symbol(external(name), ctypes.cast(function, ctypes.c_void_p).value)


def object_code(source: str, processor: Processor) -> bytes:
    """The processor need not be this one."""
    need = _BYTES_TO_COMPILE + _BYTES_FOR_EACH_CHARACTER * len(source)
    with (
        _room(need),
        _machine(processor) as target,
        llvm.create_context() as context,  # the global one never frees a constant or a type
        llvm.parse_assembly(source, context) as module,
        llvm.create_pipeline_tuning_options(speed_level=1) as options,
        llvm.create_pass_builder(target, options) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()
        for name in _PASSES:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)
        return _emitted(target, module, need)


def _emitted(target: Any, module: Any, need: int) -> bytes:
    """Most of a build, and safe beside others, since each has its own context and machine.

    llvmlite would take its lock all the same, so this calls the function behind its wrapper.
    The main thread keeps the lock, since a Ctrl-C could leave it without.
    """
    library = llvm.ffi.lib
    emit = getattr(library.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if emit is None or _forking or threading.current_thread() is threading.main_thread():
        return target.emit_object(module)
    with llvm.ffi.OutputString() as complaint:
        try:
            _emitting[threading.get_ident()] = need
            _in_llvm.release()
            buffer = emit(target, module, 1, complaint)
        finally:
            del _emitting[threading.get_ident()]
            _in_llvm.acquire()
        if not buffer:
            raise RuntimeError(str(complaint))
    try:
        start, size = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


class Code:
    """Functions in memory. Hold on to this for as long as they may be called."""

    def __init__(
        self, source: str, processor: Processor, is_cached: bool = True, is_standing: bool = False
    ) -> None:
        """Code `is_standing` if it is built once for all the models of a process."""
        identity = processor.triple, processor.name, sorted(processor.features)
        key = repr((llvm.llvm_version_info, _PASSES, identity, source))
        code = cache.read(key) if is_cached else None
        if not code:
            code = object_code(source, processor)
            if is_cached:
                cache.write(key, code)
        if is_standing:
            cache.note_standing(key, code)
        with _room(_BYTES_TO_LOAD + 4 * len(code)):
            nothing = llvm.parse_assembly("")
            self._engine = llvm.create_mcjit_compiler(nothing, _machine(processor))
            # At exit, a thread may still be inside.
            weakref.finalize(self, _close, self._engine).atexit = False
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address_of(self, name: str) -> int:
        with _in_llvm:
            return self._engine.get_function_address(name)


def _close(engine: Any) -> None:
    with _in_llvm:
        engine.close()


def _machine(processor: Processor) -> Any:
    if processor.triple != host().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    features = [f"+{feature}" for feature in sorted(processor.features)]
    if processor == host() and processor.is_x86:
        # A hypervisor may withhold what the processor's name implies.
        features = llvm.get_host_cpu_features().flatten().split(",")
    # The default code model reaches constants and functions wherever they are loaded.
    relocation = "static" if processor.is_x86 else "default"
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        processor.name, ",".join(features), opt=2, reloc=relocation, jit=True
    )


@contextlib.contextmanager
def _room(size: int) -> Iterator[None]:
    """LLVM aborts when an allocation fails, so it starts only if there is memory to spare."""
    with _in_llvm:
        try:
            mmap.mmap(-1, size + sum(_emitting.copy().values()), access=mmap.ACCESS_COPY).close()
        except OSError:
            raise MemoryError(f"LLVM needs about {size >> 20} MiB") from None
        yield
