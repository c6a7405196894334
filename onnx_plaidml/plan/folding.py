"""Compute the statements that depend only on constants, within the limits on folding."""

import itertools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from onnx_plaidml import blobs, dtypes, limits, tile
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.plan.shape_values import NeedsSizes, NoSizes
from onnx_plaidml.tile import codes
from onnx_plaidml.tile import tensors as t
from onnx_plaidml.tile.integers import evaluate
from onnx_plaidml.tile.precision import is_narrow, only_moves, rounds_operands, widened_statement
from onnx_plaidml.tile.program import replace_operands, rewrite, walk

_BYTES_PER_WEIGHT_BYTE = 32  # 2-bit weights grow 16 times as float32, and may then be scaled


class Folder:
    def __init__(self, weights: Iterable[Any], defers_decoding: bool = False) -> None:
        """Folding may make more, the larger the arrays among `weights` are.

        A deferred decoding of quantised weights stays a formula, unless a reader needs it `forced`.
        """
        weights = list(weights)
        tensors = walk(weight for weight in weights if isinstance(weight, t.Tensor))
        weights += (tensor.array for tensor in tensors if isinstance(tensor, t.Constant))
        self._defers = defers_decoding
        self._deferred = {tensor for tensor in tensors if tensor.operands}
        self._forced: dict[t.Tensor, t.Tensor] = {}
        self._interpreter = Interpreter(NoSizes())
        self._limits = limits.current()
        stored = sum(_stored_bytes(array) for array in weights if isinstance(array, np.ndarray))
        self._allowed = self._limits.folded_bytes + _BYTES_PER_WEIGHT_BYTE * stored
        self._kept = 0
        self._scans: dict[t.Scan, Array] = {}
        self._digits: dict[int, tuple[Array, Array]] = {}
        """By the `id` of each 16-bit result: the result, and what it was before rounding."""
        self._made = weakref.WeakSet[t.Constant]()

    def adopt(self, values: Iterable[Any]) -> None:
        """Take on the decodings among `values` that another folder has deferred."""
        tensors = walk(value for value in values if isinstance(value, t.Tensor))
        self._deferred.update(tensor for tensor in tensors if tensor.operands)

    def is_known(self, tensor: t.Tensor) -> bool:
        return tensor in self._deferred or isinstance(tensor, t.Constant)

    def folded(self, tensor: t.Tensor) -> t.Tensor:
        """The statement as a constant, if its operands and sizes are known."""
        is_known = all(map(self.is_known, tensor.operands))
        if is_known and self._defers and _is_worth_deferring(tensor):
            self._deferred.add(tensor)
            return tensor
        deferred = self._deferred.intersection(tensor.operands)
        needless = (o for o in deferred if is_known or not _decodes(tensor, o))
        return self._folded_now(replace_operands(tensor, {o: self.forced(o) for o in needless}))

    def forced(self, tensor: t.Tensor) -> t.Tensor:
        """A deferred statement as a constant. Any other stays as it is."""
        if tensor in self._deferred and tensor not in self._forced:
            (self._forced[tensor],) = rewrite([tensor], self._folded_now)
            self.keep(_arrays_in(self._forced[tensor]), _arrays_in(tensor))
        return self._forced.get(tensor, tensor)

    def result(self, tensor: t.Tensor) -> t.Tensor:
        """What a node gives. Scales that it has spread over no codes are deferred no longer."""
        is_kept = tensor not in self._deferred or codes.is_coded(tensor)
        return tensor if is_kept else self.forced(tensor)

    def _folded_now(self, tensor: t.Tensor) -> t.Tensor:
        if isinstance(tensor, t.Scan | t.Outcome):
            return self._outcome(tensor) if isinstance(tensor, t.Outcome) else tensor
        arrays = [operand.array for operand in tensor.operands if isinstance(operand, t.Constant)]
        if isinstance(tensor, t.Input | t.Constant) or len(arrays) < len(tensor.operands):
            return tensor
        if not tile.is_static(tensor.shape):
            return tensor
        limits.require_room([int(size) for size in tensor.shape], tensor.dtype)
        if not _needs_no_memory(tensor, arrays):
            self._require_bytes(int(tensor.size) * tensor.dtype.itemsize)
        if isinstance(tensor, t.Contraction):
            self._require_terms([index.extent for index in (*tensor.axes, *tensor.reduced)])
        try:
            result = self._computed(tensor, arrays)
        except NeedsSizes:
            return tensor
        if isinstance(result, t.Constant) and id(result.array) not in self._digits:
            self._made.add(result)
        return result

    def set_aside(self) -> None:
        """Take the results that are still needed out of memory, as the model's weights are."""
        for constant in list(self._made):
            object.__setattr__(constant, "array", blobs.set_aside(constant.array))
        self._made.clear()

    def _outcome(self, outcome: t.Outcome) -> t.Tensor:
        """Only a loop with a history is folded, since the limits on memory bound its trips."""
        scan = outcome.scan
        arrays = [operand.array for operand in scan.operands if isinstance(operand, t.Constant)]
        if len(arrays) < len(scan.operands) or not (scan.is_counted and any(scan.recorded)):
            return outcome
        try:
            if scan not in self._scans:
                cells = (x.size for x in itertools.compress(scan.initial, scan.recorded))
                self._require_bytes(4 * evaluate((scan.trips + 1) * tile.total(cells), NoSizes()))
                self._scans[scan] = self._interpreter.evaluate(scan, arrays)
        except NeedsSizes:
            return outcome
        return tile.constant(self._scans[scan][outcome.number])

    def _computed(self, tensor: t.Tensor, arrays: Sequence[Array]) -> t.Tensor:
        known = [self._digits.get(id(array), (array, array))[1] for array in arrays]
        has_digits = any(id(array) in self._digits for array in arrays)
        makes_digits = is_narrow(tensor) and not only_moves(tensor)
        if rounds_operands(tensor) or not (has_digits or makes_digits):
            return tile.constant(self._interpreter.evaluate(tensor, arrays))
        operands = [tile.constant(array, dtypes.widened(array.dtype)) for array in known]
        program = tile.Program((), (widened_statement(tensor, operands),))
        (wide,) = self._interpreter.run(program, [])
        # A move is done again, since converting a broadcast would fill it in.
        cells = self._interpreter.evaluate(tensor, arrays) if only_moves(tensor) else wide
        result = tile.constant(cells, tensor.dtype)
        if is_narrow(result) and isinstance(result, t.Constant):
            self._digits[id(result.array)] = result.array, wide
        return result

    def keep(self, results: Iterable[Any], sources: Sequence[Any]) -> None:
        """Count the results of a node, which outlive the statements that led to them."""
        arrays = [source for source in sources if isinstance(source, np.ndarray)]
        for result in results:
            if isinstance(result, np.ndarray) and not any(
                np.may_share_memory(result, array) for array in arrays
            ):
                self._require_bytes(size := _stored_bytes(result))
                self._kept += size

    def _require_bytes(self, size: int) -> None:
        if (total := self._kept + size) > self._allowed:
            problem = f"folding would make {total:,} bytes, over the limit of {self._allowed:,}"
            raise limits.exceeded(problem, "folded_bytes")

    def _require_terms(self, extents: Sequence[tile.Size]) -> None:
        most = self._limits.folded_terms
        if tile.is_static(extents) and (terms := math.prod(map(int, extents))) > most:
            problem = f"folding it takes {terms:,} terms, over the limit of {most:,}"
            raise limits.exceeded(problem, "folded_terms")


def _is_worth_deferring(tensor: t.Tensor) -> bool:
    if not tensor.operands or not codes.is_weights(tensor) or tensor.size < codes.FEWEST_CODES:
        return False
    if isinstance(tensor, t.Elementwise):
        return codes.is_coded(tensor)
    # A block's scale is spread over its weights by a view, and then a reshape.
    source = tensor.operands[0]
    return not isinstance(source, t.Constant) or tensor.size > source.size


def _decodes(reader: t.Tensor, weights: t.Tensor) -> bool:
    """Whether a statement gains by decoding an operand itself."""
    if isinstance(reader, t.Gather):
        return weights is reader.source and codes.is_coded(weights)
    return isinstance(reader, t.Contraction) and codes.is_coded(weights)


def _arrays_in(tensor: t.Tensor) -> list[Array]:
    return [each.array for each in walk([tensor]) if isinstance(each, t.Constant)]


def _needs_no_memory(tensor: t.Tensor, operands: Sequence[Array]) -> bool:
    if isinstance(tensor, t.Reshape):
        return operands[0].flags.c_contiguous
    return isinstance(tensor, t.View) and tensor.fill is None


def _stored_bytes(array: Array) -> int:
    """Less than `nbytes` for a broadcast."""
    axes = zip(array.shape, array.strides, strict=True)
    return math.prod(size for size, stride in axes if stride) * array.itemsize
