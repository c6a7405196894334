"""Seeded random Tile programs, with inputs and the interpreter's outputs.

A float that feeds another statement is always a small multiple of 1/4, an infinity or NaN. Any
order of evaluation then gives the same value, so no comparison or rounding hangs on a last bit.
Inexact results appear only as outputs.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

from onnx_plaidml import dtypes, tile
from onnx_plaidml.engines.numpy import Interpreter
from onnx_plaidml.errors import ModelError
from onnx_plaidml.tile import Aggregate, Index
from onnx_plaidml.tile import Function as F
from onnx_plaidml.tile.integers import evaluate
from onnx_plaidml.tile.sizes import Dimensions, estimate

INTEGERS = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
FLOATS = (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT64)
MOVED_ONLY = (np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.int4))
TYPES = (dtypes.BOOL, *INTEGERS, *FLOATS, *MOVED_ONLY)

_SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 37)
_MAX_CELLS = 4000
_EXACT_UNARY = (F.NEG, F.ABS, F.FLOOR, F.CEIL, F.RINT, F.NOT)
_EXACT_BINARY = (
    *(F.ADD, F.SUB, F.MUL, F.REM, F.MIN, F.MAX, F.EQUAL, F.LESS, F.LESS_EQUAL),
    *(F.AND, F.OR, F.XOR, F.SHIFT_LEFT, F.SHIFT_RIGHT),
)
_OTHERS = (F.DIV, F.POW, F.SELECT, F.CAST, F.BITCAST, F.DEMOTE)
_INEXACT_UNARY = tuple(f for f in F if f not in (*_EXACT_UNARY, *_EXACT_BINARY, *_OTHERS))


class Run(NamedTuple):
    sizes: dict
    inputs: list
    outputs: list


class Case(NamedTuple):
    program: tile.Program
    runs: list


def random_case(seed, *, statements=12, types=TYPES, non_finite=True, symbolic=None):
    """A program that an engine accepts, and one run of it for each set of sizes.

    Unless `symbolic` says otherwise, one seed in three has named dimensions.
    """
    symbolic = seed % 3 == 0 if symbolic is None else symbolic
    return _Generator(seed, types, non_finite, symbolic).case(statements)


def random_product(seed):
    """A float32 matrix product or convolution large enough for tuned kernels, with a bias."""
    return _Generator(seed, (dtypes.FLOAT32,), non_finite=False, symbolic=False).large_product()


def seeds(quick, slow):
    """Parameters for a test, of which those from `quick` on are marked slow."""
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


def assert_engine_agrees(engine, case):
    """An opened engine gives the interpreter's outputs. Returns the executable."""
    executable = engine.compile(case.program)
    for run in case.runs:
        results = executable.run(run.inputs, run.sizes)
        for tensor, got, want in zip(case.program.outputs, results, run.outputs, strict=True):
            what = getattr(tensor, "function", None) or getattr(tensor, "aggregate", "")
            assert_same(got, want, f"{tensor} {what} of {tensor.operands} with {run.sizes}")
    return executable


def assert_same(got, want, message=""):
    """Equal bits for what is only moved, equal integers, and floats close cell by cell."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype), message
    if not dtypes.is_float(want.dtype):
        bits = dtypes.unsigned_like(want.dtype)
        np.testing.assert_array_equal(got.view(bits), want.view(bits), message)
        return
    tolerance = {2: 2 * float(ml_dtypes.finfo(want.dtype).eps), 4: 1e-5, 8: 1e-12}[want.itemsize]
    with np.errstate(invalid="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_allclose(got, want, tolerance, tolerance / 100, err_msg=message)


class _Generator:
    def __init__(self, seed, types, non_finite, symbolic):
        self.rng = np.random.default_rng(seed)
        self.all_types = types
        self.types = [self.pick(types) for _ in range(2)]
        if dtypes.FLOAT32 in types:
            self.types.append(dtypes.FLOAT32)
        self.non_finite = non_finite
        self.dimensions = Dimensions()
        self.symbols = [self.dimensions.new(self.between(2, 9)) for _ in range(2 * symbolic)]
        self.size_sets = [dict(self.dimensions.examples)]
        if symbolic:
            self.size_sets.append(
                {k: n + self.between(1, 9) for k, n in self.dimensions.examples.items()}
            )
        self.values = [{} for _ in self.size_sets]
        self.inputs = []
        self.pool = []

    def case(self, statements):
        makers = [
            *(self.unary, self.binary, self.binary, self.inexact, self.select, self.cast),
            *(self.bitcast, self.reduction, self.window, self.product, self.convolution),
            *(self.view, self.view, self.reshape, self.concat, self.gather, self.scatter),
            *(self.cumulate, self.top_k, self.scan, self.division),
        ]
        made = []
        while len(made) < statements:
            maker = self.pick(makers)
            try:
                tensor = maker(self.operand())
                if tensor in self.values[0] or estimate(tensor.size) > _MAX_CELLS:
                    continue
                arrays = self.compute(tensor)
            except (ModelError, NotImplementedError):  # the statement does not take these operands
                continue
            if not self.non_finite and not all(map(_is_finite, arrays)):
                continue
            made.append(tensor)
            if maker not in (self.inexact, self.bitcast) and all(map(_is_tame, arrays)):
                self.pool.append(tensor)
        read = {
            operand
            for tensor in tile.Program((), tuple(made)).tensors
            for operand in tensor.operands
        }
        outputs = tuple(tensor for tensor in made if tensor not in read or self.chance(0.3))
        return self.case_for(outputs)

    def large_product(self):
        def size(largest):
            return self.pick([self.between(1, 9), self.between(1, largest), 8 * self.between(1, 6)])

        def operand(indexes, constant):
            order = self.rng.permutation(len(indexes)) if self.chance(0.3) else range(len(indexes))
            cell = [indexes[k] for k in order]
            return self.fresh([i.extent for i in cell], dtypes.FLOAT32, constant)[cell]

        g = Index("g", self.pick([1, 1, 1, 2, 3, 37]))
        c, f = (Index(name, size(70) if g.extent < 37 else self.between(1, 2)) for name in "cf")
        if self.chance(0.4):
            m = Index("m", size(130))
            axes, term = (g, m, f), operand((g, m, c), False) * operand((g, c, f), self.chance(0.5))
        else:
            sizes = self.pick([[size(130)], [size(10), size(45)], [size(45), size(10)]])
            n = Index("n", self.pick([1, 1, 2]))
            x = self.fresh([n.extent, g.extent * c.extent, *sizes], dtypes.FLOAT32)
            slides = [self.sliding(extent, f"y{axis}") for axis, extent in enumerate(sizes)]
            outputs, taps, positions = zip(*slides, strict=True)
            weights = operand((g, f, c, *taps), self.chance(0.8))
            axes, term = (n, g, f, *outputs), x[n, g * c.extent + c, *positions] * weights
        product = tile.sum_over(axes, term)
        bias = self.fresh([self.pick([1, extent]) for extent in product.shape], product.dtype, True)
        result = tile.maximum(product + bias, 0)
        self.compute(result)
        return self.case_for(self.pick([(result,), (result,), (product,), (result, product)]))

    def case_for(self, outputs):
        used = set(tile.Program((), outputs).tensors)
        inputs = tuple(tensor for tensor in self.inputs if tensor in used)
        runs = [
            Run(sizes, [values[t] for t in inputs], [np.array(values[t]) for t in outputs])
            for sizes, values in zip(self.size_sets, self.values, strict=True)
        ]
        return Case(tile.Program(inputs, outputs), runs)

    def compute(self, tensor):
        """The tensor's value for each set of sizes that the program is still right for."""
        if self.dimensions.completed(self.size_sets[-1]) is None:
            del self.size_sets[1:], self.values[1:]
        for sizes, values in zip(self.size_sets, self.values, strict=True):
            for new in tile.program.walk([tensor], skip=values.__contains__):
                values[new] = Interpreter(sizes).evaluate(new, [values[o] for o in new.operands])
        return [values[tensor] for values in self.values]

    # Choices

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability):
        return self.rng.random() < probability

    def size(self):
        return self.pick(self.symbols if self.symbols and self.chance(0.4) else _SIZES)

    def shape(self, rank):
        while True:
            shape = [self.size() for _ in range(rank)]
            if estimate(tile.product(shape)) <= _MAX_CELLS // 4:
                return shape

    def axis(self, x):
        if not x.rank:
            raise ModelError("no axis")
        return self.between(0, x.rank - 1)

    def aggregate(self):
        return self.pick(list(Aggregate))

    # Operands

    def array(self, shape, dtype):
        rng = self.rng
        if dtype == dtypes.BOOL:
            return np.asarray(rng.random(shape) < 0.5)
        if dtypes.is_float(dtype):
            values = rng.integers(-12, 13, shape) / 4
            rare = [np.nan, np.inf, -np.inf, -np.inf, -0.0] if self.non_finite else [0.0]
        elif dtypes.is_integer(dtype):
            values = rng.integers(-9 if dtype.kind == "i" else 0, 10, shape)
            low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
            rare = [low, high, low + 1, high - 2, high // 3, 8 * dtype.itemsize]
        else:
            return np.asarray(rng.integers(0, 8, shape), np.uint8).view(dtype)
        unusual = rng.random(shape) < self.pick([0, 0, 0.05, 0.5])
        return np.where(unusual, rng.choice(np.array(rare, dtype), shape), np.array(values, dtype))

    def fresh(self, shape, dtype, constant=False):
        if constant and tile.is_static(shape):
            return tile.constant(self.array(shape, dtype))
        tensor = tile.placeholder(f"x{len(self.inputs)}", shape, dtype)
        self.inputs.append(tensor)
        for sizes, values in zip(self.size_sets, self.values, strict=True):
            values[tensor] = self.array([evaluate(size, sizes) for size in shape], dtype)
        return tensor

    def operand(self):
        if self.pool and self.chance(0.8):
            return self.pick(self.pool[-6:])
        self.pool.append(self.fresh(self.shape(self.between(0, 4)), self.pick(self.types)))
        return self.pool[-1]

    def partner(self, shape, dtype):
        """A tensor of this shape and type: an earlier one, a constant or a new input."""
        known = [t for t in self.pool if t.dtype == dtype and t.shape == tuple(shape)]
        if known and self.chance(0.6):
            return self.pick(known)
        return self.fresh(shape, dtype, constant=self.chance(0.5))

    def broadcasting(self, x, dtype):
        shape = list(x.shape)
        if self.chance(0.5):
            shape = [self.pick([size, size, 1]) if size != 1 else self.size() for size in shape]
            shape = shape[self.between(0, x.rank) :]
        return self.partner(shape, dtype)

    # Statements

    def unary(self, x):
        return tile.apply(self.pick(_EXACT_UNARY), x)

    def binary(self, x):
        pair = [x, self.broadcasting(x, x.dtype)]
        return tile.apply(self.pick(_EXACT_BINARY), *pair[:: self.pick([1, -1])])

    def division(self, x):
        if dtypes.is_float(x.dtype):
            raise ModelError("inexact")
        return tile.apply(self.pick([F.DIV, F.REM]), x, self.broadcasting(x, x.dtype))

    def inexact(self, x):
        function = self.pick([*_INEXACT_UNARY, F.DIV, F.DIV, F.POW, F.POW])
        if function in _INEXACT_UNARY:
            return tile.apply(function, x)
        # The sign of a computed zero is not defined, so the zeros that matter are given ones.
        given = self.fresh(x.shape, x.dtype)
        return x / given if function is F.DIV else tile.power(given, x)

    def select(self, x):
        return tile.where(self.broadcasting(x, dtypes.BOOL), x, self.broadcasting(x, x.dtype))

    def cast(self, x):
        dtype = self.pick(self.all_types)
        if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype):  # defined only within range
            x = tile.where((x < 100) & (x > (-1 if dtype.kind == "u" else -100)), x, 1)
        return (tile.demote if x.rank % 2 else tile.cast)(x, dtype)

    def bitcast(self, x):
        x = self.fresh(x.shape, x.dtype) if dtypes.is_float(x.dtype) else x
        if x.dtype == dtypes.BOOL:
            raise ModelError("a bool has no defined bits")
        same_width = [t for t in self.all_types if t.itemsize == x.dtype.itemsize]
        return tile.bitcast(x, self.pick([t for t in same_width if t != dtypes.BOOL]))

    def reduction(self, x):
        axes = [axis for axis in range(x.rank) if self.chance(0.5)]
        return tile.reduce(self.aggregate(), x, axes, keep_axes=self.chance(0.5))

    def sliding(self, size, name):
        """An output index, a tap and a position that may leave an axis of `size`."""
        stride, tap = self.between(1, 2), Index(f"{name}tap", self.between(1, 3))
        output = Index(name, (size + self.between(0, 1)) // stride + self.between(0, 1) or 1)
        position = output * stride + tap * self.between(1, 2) - self.between(0, 2)
        return output, tap, position

    def window(self, x):
        axes = list(tile.indexes("i", x.shape))
        positions = list(axes)
        for axis in {self.axis(x), self.axis(x)}:
            axes[axis], _, positions[axis] = self.sliding(x.shape[axis], f"y{axis}")
        return tile.contract(self.aggregate(), axes, x[positions])

    def product(self, x):
        cell = tile.indexes("i", x.shape)
        if self.chance(0.2):
            other, others = (
                x,
                [self.pick([i, Index(f"j{k}", i.extent)]) for k, i in enumerate(cell)],
            )
        else:
            others = [index for index in cell if self.chance(0.5)]
            others += tile.indexes("j", self.shape(self.between(0, 1)))
            others = [others[k] for k in self.rng.permutation(len(others))]
            other = self.partner([index.extent for index in others], x.dtype)
        both = set(cell) & set(others)
        kept = [i for i in dict.fromkeys([*cell, *others]) if i not in both or self.chance(0.3)]
        if self.chance(0.3):
            kept = [kept[k] for k in self.rng.permutation(len(kept))]
        return tile.sum_over(kept, x[cell] * other[others])

    def convolution(self, x):
        if x.rank < 3:
            x = self.fresh([self.pick([1, 2]), self.size(), *self.shape(2)], x.dtype)
        groups = self.pick([1, 1, x.shape[1]])
        n, g = Index("n", x.shape[0]), Index("g", groups)
        c, f = Index("c", x.shape[1] // groups), Index("f", self.size() if groups == 1 else 1)
        slides = [self.sliding(size, f"y{axis}") for axis, size in enumerate(x.shape[2:])]
        outputs, taps, positions = zip(*slides, strict=True)
        weights = self.partner([i.extent for i in (g, f, c, *taps)], x.dtype)
        term = x[n, g * c.extent + c, *positions] * weights[g, f, c, *taps]
        return tile.sum_over((n, g, f, *outputs), term)

    def view(self, x):
        fill = self.partner((), x.dtype) if self.chance(0.4) else None
        axes, positions = [], []
        for axis, size in enumerate(x.shape):
            whole, half = Index(f"i{axis}", size), Index(f"i{axis}", (size + 1) // 2)
            longer = Index(f"i{axis}", size + self.between(0, 3))
            choices = [(whole, whole)] * 3 + [(whole, size - 1 - whole), (half, 2 * half)]
            choices += [(half, half + size // 2), (None, size - 1)]
            if fill is not None:
                shift = self.between(-2, 3)
                choices += [(longer, longer - shift)] * 3 + [(longer, size + shift - 2 * longer)]
            index, position = self.pick(choices)
            axes += [] if index is None else [index]
            positions.append(position)
        if self.chance(0.3):
            axes.append(Index("repeat", self.size()))
        if self.chance(0.5):
            axes = [axes[k] for k in self.rng.permutation(len(axes))]
        return tile.view(axes, x[positions], fill)

    def reshape(self, x):
        factors = [x.shape[k] for k in self.rng.permutation(x.rank)]
        factors = x.shape if self.chance(0.5) else factors
        shape = [1] * self.between(0, 1)
        for size in factors:
            for part in (2, size // 2) if size in (4, 8, 16) else (size,):
                shape += [shape.pop() * part if shape and self.chance(0.5) else part]
        return tile.reshape(x, shape)

    def concat(self, x):
        axis, pieces = self.axis(x), [x]
        for _ in range(self.between(1, 3)):
            size = self.pick([x.shape[axis], self.size()])
            shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
            pieces.insert(self.between(0, len(pieces)), self.partner(shape, x.dtype))
        return tile.concat(pieces, axis)

    def lookups(self, x):
        """Indexes, and positions in `x` of which at least one is looked up."""
        cell = tile.indexes("i", x.shape)
        chosen = {self.axis(x), self.axis(x)} if self.chance(0.4) else {self.axis(x)}
        new = tile.indexes("j", self.shape(self.between(0, 2)))
        axes = [index for axis, index in enumerate(cell) if axis not in chosen]
        at = self.between(0, len(axes))
        axes[at:at] = new
        positions = list(cell)
        for axis in chosen:
            used = [index for index in axes if index in new or self.chance(0.3)]
            dtype = self.pick([dtypes.INT64, dtypes.INT64, dtypes.INT32, dtypes.UINT8])
            positions[axis] = self.partner([index.extent for index in used], dtype)[used]
        return axes, positions

    def gather(self, x):
        axes, positions = self.lookups(x)
        return tile.gather(axes, x, positions)

    def scatter(self, x):
        axes, positions = self.lookups(x)
        updates = self.partner([index.extent for index in axes], x.dtype)
        # Unlike a reduction, a scatter of narrow floats rounds after every update.
        narrow = dtypes.widened(x.dtype) != x.dtype
        aggregate = self.pick([None, Aggregate.MAX] if narrow else [None, None, *Aggregate])
        return tile.scatter(x, positions, updates[axes], aggregate)

    def cumulate(self, x):
        return tile.cumulate(self.aggregate(), x, self.axis(x))

    def top_k(self, x):
        self.axis(x)
        count = self.pick([1, tile.least(2, x.shape[-1]), (x.shape[-1] + 1) // 2, x.shape[-1]])
        return tile.top_k(x, count, largest=self.chance(0.5))

    def scan(self, x):
        trips = self.pick([1, 2, 5, *self.symbols])
        steps, outer = self.partner((trips, *x.shape), x.dtype), self.partner(x.shape, x.dtype)
        function = self.pick([F.MAX, F.MIN] if x.dtype.itemsize < 4 else [F.MAX, F.ADD, F.SUB])

        def advance(step, state):
            if state.rank:
                state = tile.narrow(state, 0, state.shape[0] - 1, state.shape[0], -1)
            return tile.minimum(tile.apply(function, state, tile.take(steps, step, 0)), outer)

        return tile.scan(trips, x, advance)


def _is_finite(array):
    return not dtypes.is_float(array.dtype) or np.isfinite(array).all()


def _is_tame(array):
    if not dtypes.is_float(array.dtype):
        return True
    numbers = array[np.isfinite(array)].astype(np.float64)
    limit = 8 if array.itemsize == 2 else 32
    return bool(np.all((numbers * 4 % 1 == 0) & (abs(numbers) <= limit)))
