"""From LLVM IR to machine code in this process, with no linker and no file."""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import threading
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
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_llvm.acquire, after_in_parent=_in_llvm.release, after_in_child=_in_llvm.release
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
    with (
        _room(_BYTES_TO_COMPILE + _BYTES_FOR_EACH_CHARACTER * len(source)),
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
        return target.emit_object(module)


class Code:
    """Functions in memory. Hold on to this for as long as they may be called."""

    def __init__(self, source: str, processor: Processor, is_cached: bool = True) -> None:
        identity = processor.triple, processor.name, sorted(processor.features)
        key = repr((llvm.llvm_version_info, _PASSES, identity, source))
        code = cache.read(key) if is_cached else None
        if not code:
            code = object_code(source, processor)
            if is_cached:
                cache.write(key, code)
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
            mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
        except OSError:
            raise MemoryError(f"LLVM needs about {size >> 20} MiB") from None
        yield
