"""The `opencl` engine: prints kernels as OpenCL C, and runs them through pyopencl."""

from onnx_plaidml.engines.opencl.drivers import candidates

__all__ = ["candidates"]
