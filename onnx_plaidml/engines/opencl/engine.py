"""The engine for one OpenCL device."""

import copy
import dataclasses
import functools
import warnings

import pyopencl as cl

from onnx_plaidml import dtypes
from onnx_plaidml.cache import cache_folder
from onnx_plaidml.dtypes import DType
from onnx_plaidml.engines.opencl.compiler import generate
from onnx_plaidml.engines.opencl.executable import OpenCLExecutable
from onnx_plaidml.engines.opencl.storage import Storage, driver_errors
from onnx_plaidml.engines.opencl.target import Target, cpu_target, gpu_target
from onnx_plaidml.engines.protocol import Device, Progress, Settings
from onnx_plaidml.tile import Program

_MAX_PROGRAMS = 64


class OpenCLEngine:
    takes_small_sizes = True

    def __init__(self, device: Device, handle: cl.Device, target: Target | None = None) -> None:
        self.device = device
        self.target = target or target_for(handle)
        self._has_float64 = "cl_khr_fp64" in handle.extensions
        with driver_errors("open the device"):
            self._context = cl.Context([handle])
            self._storage = Storage(self._context)
        self._program = functools.lru_cache(_MAX_PROGRAMS)(functools.partial(_build, self._context))

    def configured(self, settings: Settings) -> "OpenCLEngine":
        """An engine that shares this one's context."""
        engine = copy.copy(self)
        engine.target = dataclasses.replace(self.target, winograd=settings.winograd)
        return engine

    def supports(self, dtype: DType) -> bool:
        if dtype == dtypes.FLOAT64:
            return self._has_float64
        return dtypes.is_arithmetic(dtype) or dtype.itemsize == 1

    def compile(self, program: Program, progress: Progress | None = None) -> OpenCLExecutable:
        module = generate(program, self.target)
        with driver_errors("compile the model"):
            built = self._program(module.source)
            executable = OpenCLExecutable(module, built, self._storage, self.target)
            executable.prime(progress)
        return executable


def _build(context: cl.Context, source: str) -> cl.Program:
    """PoCL and NVIDIA's driver keep their own caches on disk; pyopencl keeps one for the others."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        return cl.Program(context, source).build(["-w"], cache_dir=str(cache_folder("binaries")))


def target_for(handle: cl.Device) -> Target:
    if handle.type & cl.device_type.GPU or not handle.type & cl.device_type.CPU:
        return gpu_target(handle.max_compute_units, handle.max_work_group_size)
    width = max(handle.native_vector_width_float, handle.preferred_vector_width_float)
    return cpu_target(min(16, max(4, 1 << width.bit_length() - 1)), handle.max_compute_units)
