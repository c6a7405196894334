"""Steps that compute: elementwise work, reductions and normalisations."""

import numpy as np
from onnx import helper

from tests.fuzz.graph_builder import need
from tests.fuzz.graph_views import axes_of, axis_of, shortest
from tests.support import ints

_SMOOTH = (
    *("Relu", "Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "LeakyRelu", "Elu", "Selu", "HardSwish"),
    *("HardSigmoid", "Softplus", "Softsign", "Mish", "Exp", "Sin", "Cos", "Abs", "Neg", "Identity"),
)
_TYPES = (
    *(np.float32, np.float32, np.float32, np.float16, np.float64, np.int32, np.int64),
    *(np.int8, np.uint8, np.int16, np.uint32, np.bool_),
)


def _broadcasts(x, y):
    pairs = list(zip(reversed(x.shape), reversed(y.shape), strict=False))
    fits = all((a == b).all() or (a == 1).all() or (b == 1).all() for a, b in pairs)
    return fits and np.prod([float(max(a.max(), b.max())) for a, b in pairs]) < 1e6


def _broadcast_shape(g, x):
    keep = g.pick(0.0, 0.4, 0.7, 1.0)
    shape = [size if g.chance(keep) else 1 for size in x.shape]
    shape = [
        g.pick(1, 1, 1, 3) if (a == 1).all() else b for a, b in zip(x.shape, shape, strict=True)
    ]
    return shape[g.pick(0, g.number(0, x.rank)) :]


def partner(g, x):
    """A tensor that broadcasts with `x`: mostly an earlier one, which makes a diamond."""
    earlier = [v for v in g.values if v is not x and v.dtype == x.dtype and _broadcasts(x, v)]
    if earlier and g.chance(0.75):
        return g.pick(*earlier)
    return x if g.chance(0.05) else g.operand(x, _broadcast_shape(g, x))


def unary(g, x):
    if not x.is_float:
        return g.node("Not" if x.dtype == bool else g.pick("Abs", "Neg", "Sign", "BitwiseNot"), x)
    if g.chance(0.15):
        return g.node(g.pick("Floor", "Ceil", "Round", "Sign"), x)
    if g.chance(0.12):
        positive = g.node("Add", g.node("Abs", x), x.dtype.type(1))
        return g.node(g.pick("Sqrt", "Log", "Reciprocal"), positive)
    return g.node(g.pick(*_SMOOTH), x)


def clip(g, x):
    need(x.dtype != bool)
    low = 0 if x.dtype.kind == "u" else g.pick(-2, 0)
    return g.node("Clip", x, g.pick(None, x.dtype.type(low)), x.dtype.type(g.pick(1, 3, 6)))


def binary(g, x):
    operators = ["Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]
    if x.dtype == bool:
        operators = ["And", "Or", "Xor"]
    elif not x.is_float:
        operators += ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]
    return g.node(g.pick(*operators), *[x, partner(g, x)][:: g.pick(1, -1)])


def variadic(g, x):
    need(x.is_float)
    others = [partner(g, x) for _ in range(g.pick(2, 3))]
    return g.node(g.pick("Sum", "Max", "Min"), x, *others)


def divide(g, x):
    need(x.dtype != bool)
    choices = [2, 3, 7] if x.dtype.kind == "u" else [2, 3, 7, -2, -5]
    divisor = g.tensor(
        _broadcast_shape(g, x), lambda s: np.asarray(g.rng.choice(choices, s), x.dtype)
    )
    if x.is_float and g.chance(0.25):
        return g.node("Pow", x, x.dtype.type(g.pick(2, 3)))
    if x.is_float or g.chance(0.5):
        return g.node("Div", x, divisor)
    return g.node("Mod", x, divisor, fmod=g.pick(0, 1))


def gate(g, x):
    need(x.is_float)
    if g.chance(0.3):
        return g.node("PRelu", x, g.operand(x, [g.pick(1, size) for size in x.shape[1:]]))
    return g.node("Mul", x, g.node(g.pick("Sigmoid", "Tanh", "HardSigmoid"), partner(g, x)))


def compare(g, x):
    need(x.dtype != bool)
    other = partner(g, x)
    equal = ["Equal"] * (x.is_exact and other.is_exact)
    return g.node(g.pick("Less", "Greater", "LessOrEqual", "GreaterOrEqual", *equal), x, other)


def where(g, x):
    if x.dtype == bool:
        other = g.pick(*g.values)
        need(_broadcasts(x, other))
        return g.node("Where", x, other, g.operand(other, ()))
    if g.chance(0.3):
        condition = g.tensor(_broadcast_shape(g, x), lambda shape: g.numbers(shape, bool))
    else:
        condition = compare(g, x)
    return g.node("Where", condition, *[x, partner(g, x)][:: g.pick(1, -1)])


def cast(g, x, dtype=None):
    dtype = np.dtype(dtype or g.pick(*_TYPES))
    if x.is_float and dtype.kind in "iu":  # out of range, the result is undefined
        need(x.lies_in(np.iinfo(dtype).min, np.iinfo(dtype).max))
    need(dtype != np.bool_ or x.is_exact)
    return g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


def to_float(g, x):
    need(x.dtype != np.float32)
    return cast(g, x, np.float32)


def _scale_and_zero(g, x, dtype):
    """Scales are powers of two, by which division is exact."""
    axis = axis_of(g, x) if x.rank else 0
    shape = [x.shape[axis]] if x.rank and g.chance(0.3) else []
    scale = g.tensor(
        shape, lambda s: np.asarray(g.rng.choice([1 / 8, 0.5, 1, 2], s), np.float32), fed=0.1
    )
    zero = g.tensor(shape, lambda s: g.numbers(s, dtype), fed=0.1)
    return (scale, zero), {"axis": axis, "exact": True}


def quantise(g, x):
    if x.dtype in (np.int8, np.uint8):
        parameters, options = _scale_and_zero(g, x, x.dtype)
        return g.node("DequantizeLinear", x, *parameters, **options)
    need(x.dtype == np.float32)
    parameters, options = _scale_and_zero(g, x, g.pick(np.int8, np.uint8))
    y = g.node("QuantizeLinear", x, *parameters, **options)
    return g.node("DequantizeLinear", y, *parameters, **options) if g.chance(0.5) else y


def reduce(g, x):
    need(x.dtype != bool)
    operators = ["Sum", "Sum", "Max", "Min", "L1", "SumSquare"]
    operators += ["Mean", "Mean", "L2", "LogSumExp"] * x.is_float
    operator, axes = g.pick(*operators), axes_of(g, x)
    # onnxruntime gives an empty tensor the wrong shape for axes that count from the end.
    axes = [axis % x.rank for axis in axes] if any(not a.size for a in x.arrays) else axes
    need(operator in ("Sum", "L1", "SumSquare") or all(x.shape[axis].min() for axis in axes))
    return g.node(f"Reduce{operator}", x, ints(*axes), keepdims=g.pick(0, 1, 1))


def centre(g, x):
    need(x.dtype != bool)
    axes = [axis % x.rank for axis in axes_of(g, x)]
    need(all(x.shape[axis].min() for axis in axes))
    operator = g.pick("ReduceMax", "ReduceMean" if x.is_float else "ReduceSum")
    g.values.append(g.node(operator, x, ints(*axes)))
    return g.node(g.pick("Sub", "Sub", "Mul"), x, g.values[-1])


def softmax(g, x):
    need(x.is_float)
    axis = g.pick(-1, axis_of(g, x))
    need(x.rank)
    if g.chance(0.4):  # most results are then tiny
        x = g.node("Mul", x, x.dtype.type(g.pick(4, 8)))
    if x.rank > 1 and axis == -1 and g.chance(0.3):
        causal = g.tensor(x.shape[-2:], lambda shape: np.tri(*shape, dtype=bool))
        y = g.node("Softmax", g.node("Where", causal, x, x.dtype.type(-np.inf)))
    else:
        y = g.node(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)
    g.shown.update([y] * g.pick(0, 1))
    return y


def normalise(g, x):
    need(x.is_float and x.rank > 1)
    kind, epsilon = g.pick("Layer", "Layer", "Batch", "Instance", "Group"), g.pick(0.1, 1e-2)
    if kind == "Layer":
        axis = g.pick(-1, -1, axis_of(g, x))
        factors = [g.operand(x, x.shape[axis:]) for _ in range(g.pick(1, 2))]
        y = g.node("LayerNormalization", x, *factors, axis=axis, epsilon=epsilon)
        need(x.dtype != np.float64)  # its statistics are float32
        return y
    need(x.dtype != np.float64 and (x.rank > 2 or kind == "Batch"))
    factors, options = [g.operand(x, [x.shape[1]]) for _ in range(2)], {"epsilon": epsilon}
    if kind == "Batch":
        variance = g.tensor([x.shape[1]], lambda s: g.rng.uniform(0.5, 2, s).astype(x.dtype))
        factors += [g.operand(x, [x.shape[1]]), variance]
    else:
        need(min(size.min() for size in x.shape) > 0)
    if kind == "Group":
        options["num_groups"] = int(np.gcd.reduce([*x.shape[1], g.pick(2, 3, 4, 8)]))
    return g.node(f"{kind}Normalization", x, *factors, **options)


def _has_clear_order(x, axis):
    return all(
        not error or (np.diff(np.sort(array, axis), axis=axis) > 2 * error).all()
        for array, error in zip(x.arrays, x.errors, strict=True)
    )


def rank(g, x):
    need(x.dtype != bool and all(array.size for array in x.arrays))
    axis = axis_of(g, x)
    need(_has_clear_order(x, axis))
    if g.chance(0.4):
        options = {"keepdims": g.pick(0, 1), "select_last_index": g.pick(0, 1)}
        return g.node(g.pick("ArgMax", "ArgMin"), x, axis=axis, **options)
    count = ints(min(g.pick(1, 2, 5, 40, 300), shortest(x, axis)))
    values, indexes = g.node("TopK", x, count, axis=axis, largest=g.pick(0, 1), outputs=2)
    if g.chance(0.3):
        return g.node("GatherElements", x, indexes, axis=axis)
    g.values += [indexes] * g.pick(0, 1)
    return values


def running_sum(g, x):
    options = {"exclusive": g.pick(0, 1), "reverse": g.pick(0, 1)}
    return g.node("CumSum", x, np.int64(axis_of(g, x)), **options)


STEPS = [
    *[binary] * 10,
    *[unary] * 6,
    *[to_float, reduce] * 4,
    *[where, cast, quantise, softmax, normalise, centre] * 2,
    *(clip, variadic, divide, gate, compare, rank, rank, running_sum),
]
