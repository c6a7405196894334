"""Questions about extents that may be known only at run time."""

from onnx_plaidml import dtypes
from onnx_plaidml.compiler.ir import values as v
from onnx_plaidml.dtypes import DType
from onnx_plaidml.tile import Size, ceil_divide, least, total
from onnx_plaidml.tile.integers import as_poly
from onnx_plaidml.tile.sizes import present

MOST_IN_TURN = 2048
"""The cells that one work item may take one after another."""
_LARGEST_32_BIT_COUNT = 2**30  # leaves room for tiles that overhang


def stays_within(size: Size, limit: int) -> bool:
    """Whether `size <= limit`. Only a yes becomes a guard: the other schedule must suit any size.

    So a model is compiled again when a size outgrows its schedule, and never when it shrinks.
    """
    return present(size) <= limit and size <= limit


def counting_type(count: Size) -> DType:
    return dtypes.INT32 if stays_within(count, _LARGEST_32_BIT_COUNT) else dtypes.INT64


def exceeds(size: Size, limit: int) -> Size:
    """1 if `size > limit`, else 0."""
    return least(ceil_divide(size, limit) // 2, 1)


def doublings(start: int, size: Size, most: int) -> Size:
    """How often `start` must double to reach `size`, if `most` times are enough."""
    return total(exceeds(size, start << done) for done in range(most))


def from_host(size: Size) -> Size:
    """A long formula as one argument of a kernel."""
    return size if isinstance(size, int) else as_poly(v.Argument(size))
