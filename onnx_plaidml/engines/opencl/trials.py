"""The trial of a fast path. Its native spelling must agree with its twin, and gain time."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from onnx_plaidml import dtypes, tile
from onnx_plaidml.compiler.fast_paths import FastPath, MatrixUnit
from onnx_plaidml.compiler.target import Options, Target
from onnx_plaidml.dtypes import FLOAT16, FLOAT32, INT32, Array, DType
from onnx_plaidml.engines.device_tensor import HeldArray
from onnx_plaidml.engines.mismatch import mismatch
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.engines.runtime.executable import ModuleExecutable
from onnx_plaidml.engines.runtime.profile import profile
from onnx_plaidml.engines.runtime.tuning.timing import Timer, speedup
from onnx_plaidml.tile import Aggregate, Index, Program, Tensor
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.program import walk

Compile: TypeAlias = Callable[[Program, Target, bool], ModuleExecutable]
"""The flag asks for native spellings."""

_ORDER_OF_SUMS, _ROUNDED_OPERANDS = 1e-5, 3e-3
"""Errors, as a share of the largest result."""
_PRODUCTS = 3
"""The small tests before attention, whose rounded weights depend on the order of its sums."""


def fault_of(path: FastPath, device: Target, compiled: Compile) -> str | None:
    """Why the path is not to be used, or None."""
    is_tf32 = isinstance(path, MatrixUnit) and path.operand == FLOAT32 and path.passes == 1
    fast = dataclasses.replace(device, fast_paths=(path,), options=Options(tf32=is_tf32))
    is_rounded = is_tf32 or (isinstance(path, MatrixUnit) and path.operand == FLOAT16)
    share = _ROUNDED_OPERANDS if is_rounded else _ORDER_OF_SUMS

    small = dataclasses.replace(
        fast, cores=2, local_bytes=device.local_bytes // 2
    )  # twins need room
    program, inputs = sample(path, is_timed=False)
    native, twin = (compiled(program, small, is_native) for is_native in (True, False))
    if native.module.header == twin.module.header:
        return "the device has too little room for its kernels"
    got = native.run(inputs, {})
    if wrong := _difference(got[:_PRODUCTS], twin.run(inputs, {})[:_PRODUCTS], _ORDER_OF_SUMS):
        return f"beside its portable twin, it {wrong}"
    if wrong := _difference(got, Interpreter({}).run(program, inputs), share):
        return f"a small test {wrong}"

    # Only a busy device shows whether asynchronous copies arrive in time.
    program, inputs = sample(path, is_timed=True)
    native, plain = (compiled(program, target, True) for target in (fast, device))
    if wrong := _difference(native.run(inputs, {}), plain.run(inputs, {}), share):
        return f"a large test {wrong}"
    if not speedup(_timer(native, inputs), _timer(plain, inputs)):
        return "it is no faster here than the portable kernels"
    return None


def _difference(got: Sequence[Array], want: Sequence[Array], share: float) -> str | None:
    return next(
        filter(None, (mismatch(*pair, share) for pair in zip(got, want, strict=True))), None
    )


def _timer(executable: ModuleExecutable, inputs: Sequence[Array]) -> Timer:
    held, keep = list(map(HeldArray, inputs)), [True] * len(executable.module.outputs)

    def seconds() -> float:
        kernels = profile([executable], lambda: executable.run_on_device(held, {}, keep))
        return max(1e-9, sum(kernel.seconds for kernel in kernels))

    return seconds


def sample(path: FastPath, is_timed: bool) -> tuple[Program, list[Array]]:
    if not isinstance(path, MatrixUnit):
        outputs = [_shares(16384, 128)] if is_timed else [_shares(5, 100), *_reductions()]
    elif is_timed:
        outputs = [_product(path.operand, 2048, 1024, _constant(path.operand, 1024, 1024))]
    else:
        dtype = path.operand
        outputs = [
            _convolution(dtype),
            _product(dtype, 20, 640, _constant(dtype, 640, 24)),
            _product(dtype, 37, 67, _input(dtype, 67, 21)),
            *([_attention(dtype)] if path.chains else []),
        ]
    inputs = tuple(tensor for tensor in walk(outputs) if isinstance(tensor, t.Input))
    return Program(inputs, tuple(outputs)), [_cells(x.dtype, *map(int, x.shape)) for x in inputs]


def _cells(dtype: DType, *shape: int) -> Array:
    """Sums of 16-bit floats are exact here, so that they round alike in any order."""
    random = np.random.default_rng(shape)
    if dtype == FLOAT32:
        return random.standard_normal(shape, FLOAT32)
    whole = random.integers(-128, 128, shape)
    return (whole if dtypes.is_integer(dtype) else whole // 4 / 8).astype(dtype)


def _input(dtype: DType, *shape: int) -> Tensor:
    x = tile.placeholder("x", shape, dtype)
    return tile.cast(x, INT32) if dtypes.is_integer(dtype) else x


def _constant(dtype: DType, *shape: int) -> Tensor:
    return tile.constant(_cells(dtype, *shape), INT32 if dtypes.is_integer(dtype) else dtype)


def _product(dtype: DType, rows: int, terms: int, weights: Tensor) -> Tensor:
    m, k, n = Index("m", rows), Index("k", terms), Index("n", weights.shape[1])
    return tile.sum_over((m, n), _input(dtype, rows, terms)[m, k] * weights[k, n])


def _convolution(dtype: DType) -> Tensor:
    """Along one axis, with padding."""
    x, f, r, c = Index("x", 45), Index("f", 40), Index("r", 3), Index("c", 48)
    signal, filters = _input(dtype, 45, 48), _constant(dtype, 3, 48, 40)
    return tile.sum_over((x, f), signal[x + r - 1, c] * filters[r, c, f])


def _attention(dtype: DType) -> Tensor:
    m, n, c = Index("m", 21), Index("n", 75), Index("c", 24)
    queries, keys = _input(dtype, 21, 24), _input(dtype, 75, 24)
    scores = tile.cast(tile.sum_over((m, n), queries[m, c] * keys[n, c]), FLOAT32) / 16
    powers = tile.exp(scores - tile.along(tile.reduce(Aggregate.MAX, scores, [1]), 0, 2))
    weights = powers / tile.along(tile.reduce(Aggregate.SUM, powers, [1]), 0, 2)
    return tile.sum_over((m, c), tile.cast(weights, dtype)[m, n] * keys[n, c])


def _shares(rows: int, length: int) -> Tensor:
    x = _input(FLOAT32, rows, length)
    sizes = abs(x - tile.along(tile.reduce(Aggregate.MAX, x, [1]), 0, 2))
    return sizes / tile.along(tile.reduce(Aggregate.SUM, sizes, [1]), 0, 2)


def _reductions() -> list[Tensor]:
    """Along rows and down columns, within a sub-group and across several."""
    return [
        tile.reduce(Aggregate.SUM, _input(INT32, 2, 3000), [1]),
        tile.reduce(Aggregate.SUM, _input(FLOAT32, 500, 8), [0]),
    ]
