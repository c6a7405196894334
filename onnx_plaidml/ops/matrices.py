"""Matrix products."""

from onnx_plaidml import dtypes, tile
from onnx_plaidml.ops.checks import require, require_rank
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.tile import Index, Tensor


@operator("MatMul", since=1)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    require(a.rank and b.rank, "an operand is a scalar")
    k = Index("k", a.shape[-1])
    _require_inner(a, b, tile.same(k.extent, b.shape[-min(b.rank, 2)]))
    batch = tile.indexes("b", tile.broadcast_shape(a.shape[:-2], b.shape[:-2]))
    # A vector has no row or column axis, and the result lacks it too.
    m = [Index("m", a.shape[-2])] if a.rank > 1 else []
    n = [Index("n", b.shape[-1])] if b.rank > 1 else []
    in_a, in_b = tile.broadcast_cell(a.shape[:-2], batch), tile.broadcast_cell(b.shape[:-2], batch)
    return tile.sum_over((*batch, *m, *n), a[*in_a, *m, k] * b[*in_b, k, *n])


@operator("Gemm", since=7)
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
    require_rank("A", a, 2)
    require_rank("B", b, 2)
    rows, inner = a.shape[::-1] if transA else a.shape
    depth, columns = b.shape[::-1] if transB else b.shape
    _require_inner(a, b, tile.same(inner, depth))
    m, n, k = Index("m", rows), Index("n", columns), Index("k", inner)
    y = tile.sum_over((m, n), (a[k, m] if transA else a[m, k]) * (b[n, k] if transB else b[k, n]))
    terms = [(y, alpha)]
    if c is not None and beta != 0:
        fits = tile.same_shape(tile.broadcast_shape(c.shape, y.shape), y.shape)
        require(fits, f"C {tile.describe(c.shape)} does not fit {tile.describe(y.shape)}")
        terms.append((c, beta))
    if dtypes.is_integer(y.dtype) and any(factor % 1 or factor < 0 for _, factor in terms):
        terms = [(tile.cast(term, dtypes.FLOAT64), factor) for term, factor in terms]
    first, *rest = (term if factor == 1 else term * factor for term, factor in terms)
    return tile.cast(sum(rest, first), y.dtype)


@operator("Gemm", since=1)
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


def _require_inner(a: Tensor, b: Tensor, fits: bool) -> None:
    require(fits, f"shapes {tile.describe(a.shape)} and {tile.describe(b.shape)} do not multiply")
