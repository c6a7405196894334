"""The `opencl` engine: generates OpenCL C from Tile and runs it through pyopencl."""

from onnx_plaidml.engines.protocol import Candidate, Device, Unavailable


def candidates() -> list[Candidate]:
    return [Unavailable(Device("opencl", "opencl", "", "OpenCL"), "no driver is installed")]
