"""The `opencl` engine: generates OpenCL C from Tile and runs it through pyopencl.

    Tile -fusion, formulas-> stages -schedules-> kernels -printer-> source -executable-> device

Generating the source needs no device and no pyopencl.
"""

from onnx_plaidml.engines.opencl.drivers import candidates

__all__ = ["candidates"]
