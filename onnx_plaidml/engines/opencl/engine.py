"""The engine for one OpenCL device."""

import dataclasses
import os
import warnings

import pyopencl as cl

from onnx_plaidml import compiler, dtypes
from onnx_plaidml.compiler.target import Target, cpu_target, gpu_target, modest
from onnx_plaidml.dtypes import DType
from onnx_plaidml.engines.opencl.driver import OpenCLDriver
from onnx_plaidml.engines.opencl.drivers import shares_host_memory
from onnx_plaidml.engines.opencl.printer import OpenCLPrinter, printer_for
from onnx_plaidml.engines.opencl.programs import rounds_correctly
from onnx_plaidml.engines.protocol import Device, Progress
from onnx_plaidml.engines.runtime.engine import GeneratingEngine
from onnx_plaidml.engines.runtime.executable import ModuleExecutable
from onnx_plaidml.errors import DeviceError, FallbackWarning
from onnx_plaidml.tile import Program

_LONGEST_REASON = 400


class OpenCLEngine(GeneratingEngine):
    def __init__(self, device: Device, handle: cl.Device, target: Target | None = None) -> None:
        super().__init__(device, OpenCLDriver(handle), target or target_for(handle))
        self._handle = handle
        self._has_float64 = "cl_khr_fp64" in handle.extensions

    def printer(self, target: Target) -> OpenCLPrinter:
        return printer_for(target, rounds_correctly(self._handle))

    def supports(self, dtype: DType) -> bool:
        return self._has_float64 if dtype == dtypes.FLOAT64 else super().supports(dtype)

    def compile(self, program: Program, progress: Progress | None = None) -> ModuleExecutable:
        try:
            return super().compile(program, progress)
        except DeviceError as error:
            if self.target.is_cpu or not isinstance(error.__cause__, cl.Error):
                raise
            # Only the driver knows a kernel's registers, which limit the size of its groups.
            target = modest(self.target)
            module = compiler.generate(program, target, self.printer(target))
            executable = self.load(module, progress)
            reason = " ".join(str(error).split())[:_LONGEST_REASON]
            message = f"{self.device.id} uses small work-groups, which are slower, because {reason}"
            warnings.warn(message, FallbackWarning, stacklevel=1)
            return executable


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
        # Some drivers keep a little local memory for themselves.
        local_bytes=min(card.local_bytes, handle.local_mem_size * 15 // 16),
        has_half_arithmetic=_computes_in_half(handle),
    )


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
