"""Matrix products."""

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.common.checks import require, require_broadcast, require_rank
from onnx_plaidml.ops.common.precision import widen
from onnx_plaidml.ops.common.tolerating import tolerate
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.arithmetic import has_no_broadcast_flag
from onnx_plaidml.tile import Index, Tensor


@operator("MatMul", since=1, any_size=True)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return multiply(a, b)


def multiply(a: Tensor, b: Tensor, transpose_a: int = 0, transpose_b: int = 0) -> Tensor:
    """NumPy's matmul, on operands whose last two axes may be swapped first."""
    require(a.rank and b.rank, "an operand is a scalar")
    order_a, order_b = -1 if transpose_a else 1, -1 if transpose_b else 1
    # A vector has no row or column axis, and the result lacks it too.
    *rows, inner = a.shape[-2:][::order_a]
    depth, *columns = b.shape[-2:][::order_b]
    fits = tile.same(inner, depth)
    require(fits, f"shapes {tile.describe(a.shape)} and {tile.describe(b.shape)} do not multiply")
    m, n, k = tile.indexes("m", rows), tile.indexes("n", columns), Index("k", inner)
    batch = tile.indexes("b", tile.broadcast_shape(a.shape[:-2], b.shape[:-2]))
    in_a, in_b = tile.broadcast_cell(a.shape[:-2], batch), tile.broadcast_cell(b.shape[:-2], batch)
    return tile.sum_over(
        (*batch, *m, *n), a[*in_a, *(*m, k)[::order_a]] * b[*in_b, *(k, *n)[::order_b]]
    )


@operator("Gemm", since=7, any_size=True)
def gemm_of_matrices(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if tolerate(a.rank == 1, "A is a vector, which counts as one row"):
        a, transA = tile.reshape(a, (1, *a.shape)), 0
    return gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)


@operator("Gemm", since=29, any_size=True)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank("B", b, 2)
    # A float16 product may be in range only once it is scaled.
    y = multiply(*((a, b) if alpha == 1 else (widen(a), widen(b))), transA, transB)
    terms = [(y, alpha)]
    if c is not None and beta != 0:
        require_broadcast("C", c, y.shape)
        terms.append((c if alpha == 1 else widen(c), beta))
    if not all(_holds(y.dtype, factor) for _, factor in terms):
        terms = [(tile.cast(term, dtypes.FLOAT64), factor) for term, factor in terms]
    first, *rest = (term if factor == 1 else term * factor for term, factor in terms)
    return tile.demote(sum(rest, first), a.dtype)


def _holds(dtype: dtypes.DType, factor: float) -> bool:
    in_range = dtypes.lowest(dtype) <= factor <= dtypes.highest(dtype)
    return not dtypes.is_integer(dtype) or (in_range and factor % 1 == 0)


@operator("Gemm", since=1, any_size=has_no_broadcast_flag)
def gemm_with_broadcast_flag(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    broadcast: int = 0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    return gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
