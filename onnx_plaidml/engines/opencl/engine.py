"""The engine for one OpenCL device."""

import copy
import dataclasses
import functools
import os
import warnings

import pyopencl as cl

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.target import Target, cpu_target, gpu_target, modest
from onnx_plaidml.dtypes import DType
from onnx_plaidml.engines.opencl.compiler import generate, problems_of
from onnx_plaidml.engines.opencl.drivers import shares_host_memory
from onnx_plaidml.engines.opencl.executable import OpenCLExecutable
from onnx_plaidml.engines.opencl.programs import Built
from onnx_plaidml.engines.opencl.storage import Storage, driver_errors
from onnx_plaidml.engines.opencl.tuning import search
from onnx_plaidml.engines.opencl.tuning.store import Store
from onnx_plaidml.engines.protocol import Device, Progress, Settings, Tuned
from onnx_plaidml.errors import DeviceError, FallbackWarning
from onnx_plaidml.tile import Program

_MAX_PROGRAMS = 64
_LONGEST_REASON = 400


class OpenCLEngine:
    takes_small_sizes = True

    def __init__(self, device: Device, handle: cl.Device, target: Target | None = None) -> None:
        self.device = device
        self.target = target or target_for(handle)
        self._handle = handle
        self._has_float64 = "cl_khr_fp64" in handle.extensions
        with driver_errors("open the device"):
            self._context = cl.Context([handle])
            self._storage = Storage(self._context)
        self._program = functools.lru_cache(_MAX_PROGRAMS)(functools.partial(Built, self._context))

    def configured(self, settings: Settings) -> "OpenCLEngine":
        """An engine that shares this one's context."""
        engine = copy.copy(self)
        engine.target = dataclasses.replace(
            self.target,
            winograd=settings.winograd,
            stores_half=settings.precision == "float16" and not self.target.is_cpu,
            has_half_arithmetic=self.target.has_half_arithmetic and settings.precision != "float32",
        )
        return engine

    @property
    def store(self) -> Store:
        """Where this device's tuning results are."""
        handle, target = self._handle, self.target
        return Store(
            {
                "name": handle.name.strip(),
                "platform": handle.platform.version.strip(),
                "driver": handle.driver_version.strip(),
                "cores": target.cores,
                "schedules": "cpu" if target.is_cpu else "gpu",
                "winograd": target.winograd,
                "half_arithmetic": target.has_half_arithmetic,
            }
        )

    def tune(self, program: Program, seconds: float, progress: Progress | None) -> list[Tuned]:
        problems = problems_of(program, self.target)
        return search.tune(problems, self._context, self.target, self.store, seconds, progress)

    def supports(self, dtype: DType) -> bool:
        if dtype == dtypes.FLOAT64:
            return self._has_float64
        return dtypes.is_arithmetic(dtype) or dtype.itemsize == 1

    def compile(self, program: Program, progress: Progress | None = None) -> OpenCLExecutable:
        try:
            return self._compile(program, self._tuned_target(), progress)
        except DeviceError as error:
            if self.target.is_cpu or not isinstance(error.__cause__, cl.Error):
                raise
            # Only the driver knows a kernel's registers, which limit the size of its groups.
            executable = self._compile(program, modest(self.target), progress)
            reason = " ".join(str(error).split())[:_LONGEST_REASON]
            message = f"{self.device.id} uses small work-groups, which are slower, because {reason}"
            warnings.warn(message, FallbackWarning, stacklevel=1)
            return executable

    def source(self, program: Program) -> str:
        """The OpenCL C that `compile` builds."""
        return generate(program, self._tuned_target()).source

    def _tuned_target(self) -> Target:
        tuned = {key: record.choices for key, record in self.store.read().items() if record.choices}
        return dataclasses.replace(self.target, tuned=tuned)

    def _compile(
        self, program: Program, target: Target, progress: Progress | None
    ) -> OpenCLExecutable:
        module = generate(program, target)
        with driver_errors("compile the model"):
            return OpenCLExecutable(module, self._program, self._storage, target, progress)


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
