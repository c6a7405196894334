"""The engine for one OpenCL device."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Collection
from typing import Any

import pyopencl as cl

from onnx_plaidml import compiler, dtypes
from onnx_plaidml.compiler.fast_paths import FastPath, MatrixUnit
from onnx_plaidml.compiler.target import Target, cpu_target, gpu_target, modest
from onnx_plaidml.dtypes import DType
from onnx_plaidml.engines.opencl import makers, pocl_needs, trials
from onnx_plaidml.engines.opencl.driver import OpenCLDriver
from onnx_plaidml.engines.opencl.drivers import shares_host_memory
from onnx_plaidml.engines.opencl.printer import OpenCLPrinter, printer_for
from onnx_plaidml.engines.opencl.programs import rounds_correctly
from onnx_plaidml.engines.opencl.verdicts import Verdicts, are_turned_off
from onnx_plaidml.engines.protocol import Device, Progress
from onnx_plaidml.engines.runtime.engine import GeneratingEngine
from onnx_plaidml.engines.runtime.executable import ModuleExecutable
from onnx_plaidml.engines.runtime.stored import StoredModule
from onnx_plaidml.errors import DeviceError, FallbackWarning
from onnx_plaidml.tile import Program

_LONGEST_REASON = 400
_LOCAL_BYTES_FOR_UNITS = 48 * 1024


class OpenCLEngine(GeneratingEngine):
    def __init__(self, device: Device, handle: cl.Device, verdicts: Verdicts | None = None) -> None:
        super().__init__(device, OpenCLDriver(handle), target_for(handle))
        self._handle, self._verdicts = handle, verdicts
        self._has_float64 = "cl_khr_fp64" in handle.extensions

    def printer(self, target: Target) -> OpenCLPrinter:
        return self._printer(target, self._verdicts.earned if self._verdicts else ())

    def target_of(self, program: Program) -> Target:
        target = self.target
        if target.is_cpu or not self._verdicts:
            return target
        earned = self._verdicts.paths_for(program, target.options)
        target = dataclasses.replace(target, fast_paths=(*target.fast_paths, *earned))
        has_units = any(isinstance(path, MatrixUnit) for path in earned)
        return self._with_room_for_units(target) if has_units else target

    def fault_of(self, path: FastPath) -> str | None:
        """Holds the path's trial in this process, which the driver may bring down."""

        def compiled(program: Program, target: Target, is_native: bool) -> ModuleExecutable:
            printer = self._printer(target, [path] if is_native else [])
            return self.load(compiler.generate(program, target, printer))

        is_unit = isinstance(path, MatrixUnit)
        target = self._with_room_for_units(self.target) if is_unit else self.target
        return trials.fault_of(path, target, compiled)

    def supports(self, dtype: DType) -> bool:
        return self._has_float64 if dtype == dtypes.FLOAT64 else super().supports(dtype)

    def compile(self, program: Program, progress: Progress | None = None) -> ModuleExecutable:
        try:
            return super().compile(program, progress)
        except DeviceError as error:
            if self.target.is_cpu or not isinstance(error.__cause__, cl.Error):
                raise
            reason = " ".join(str(error).split())[:_LONGEST_REASON]
            if self.target_of(program).fast_paths:
                plain = dataclasses.replace(self.target, fast_paths=())
                with contextlib.suppress(DeviceError):
                    return self._slower(
                        program, plain, progress, f"no fast paths, because {reason}"
                    )
            # Only the driver knows a kernel's registers, which limit the size of its groups.
            loss = f"small work-groups, which are slower, because {reason}"
            return self._slower(program, modest(self.target), progress, loss)

    def identity(self) -> dict[str, Any]:
        parts, handle = super().identity(), self._handle
        device = parts["device"], handle.extensions, handle.single_fp_config, handle.local_mem_size
        return parts | {"device": device, "options": (parts["options"], are_turned_off())}

    def restored(self, stored: StoredModule, progress: Progress | None) -> ModuleExecutable:
        paths = [path for path in stored.fast_paths if path not in self.target.fast_paths]
        if paths and not (self._verdicts and self._verdicts.are_earned(paths)):
            raise DeviceError("it uses a fast path that has not passed its trial here")
        self._prepare_driver(self.target)
        return super().restored(stored, progress)

    def _prepare_driver(self, target: Target) -> None:
        if not target.is_cpu and pocl_needs.is_pocl(self._handle):
            pocl_needs.prepare_for_barriers()

    def _slower(
        self, program: Program, target: Target, progress: Progress | None, loss: str
    ) -> ModuleExecutable:
        executable = self.load(compiler.generate(program, target, self.printer(target)), progress)
        warnings.warn(f"{self.device.id} uses {loss}", FallbackWarning, stacklevel=1)
        return executable

    def _printer(self, target: Target, native: Collection[FastPath]) -> OpenCLPrinter:
        self._prepare_driver(target)
        spellings = {path: makers.SPELLINGS[path] for path in target.fast_paths if path in native}
        return printer_for(target, rounds_correctly(self._handle), spellings)

    def _with_room_for_units(self, target: Target) -> Target:
        """They wait for memory unless more slabs are on their way."""
        room = min(_LOCAL_BYTES_FOR_UNITS, _usable_local_bytes(self._handle))
        return dataclasses.replace(target, local_bytes=room)


def target_for(handle: cl.Device) -> Target:
    if handle.type & cl.device_type.GPU or not handle.type & cl.device_type.CPU:
        target = _gpu_target(handle)
    elif os.environ.get("ONNX_PLAIDML_SCHEDULES") == "gpu":  # to test them without a GPU
        target = dataclasses.replace(gpu_target(), has_half_arithmetic=_computes_in_half(handle))
    else:
        width = max(handle.native_vector_width_float, handle.preferred_vector_width_float)
        target = cpu_target(min(16, max(4, 1 << width.bit_length() - 1)), handle.max_compute_units)
    return dataclasses.replace(target, largest_buffer=handle.max_mem_alloc_size)


def _gpu_target(handle: cl.Device) -> Target:
    group_size = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
    card = gpu_target(handle.max_compute_units, group_size)
    return dataclasses.replace(
        card,
        registers=card.registers // 2 if shares_host_memory(handle) else card.registers,
        local_bytes=min(card.local_bytes, _usable_local_bytes(handle)),
        has_half_arithmetic=_computes_in_half(handle),
    )


def _usable_local_bytes(handle: cl.Device) -> int:
    """Some drivers keep a little for themselves."""
    return handle.local_mem_size * 15 // 16


def _computes_in_half(handle: cl.Device) -> bool:
    """A sum in 16 bits needs subnormal numbers, and infinities to show that it has overflowed."""
    needed = (
        cl.device_fp_config.DENORM
        | cl.device_fp_config.INF_NAN
        | cl.device_fp_config.ROUND_TO_NEAREST
    )
    try:
        return (
            "cl_khr_fp16" in handle.extensions.split() and handle.half_fp_config & needed == needed
        )
    except cl.Error:
        return False
