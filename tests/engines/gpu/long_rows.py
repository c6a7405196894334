"""Seeded models that a CPU computes in order along a long axis, and a check that is exact."""

import ml_dtypes
import numpy as np

from onnx_plaidml import backend
from tests.engines.gpu import checks
from tests.engines.gpu.problems import pick, random_target
from tests.support import ints, node_model

FLOATS = (np.float32, np.float32, np.float32, np.float16, ml_dtypes.bfloat16, np.float64)
INTEGERS = (np.int32, np.int64, np.uint32, np.uint64, np.int8, np.uint8)


def _shape(rng, length):
    """A shape of a few rows, and its long axis."""
    others = pick(rng, [], [], [3], [2, 1]) if length > 100 else pick(rng, [], [5], [3, 11])
    axis = int(rng.integers(len(others) + 1))
    return [*others[:axis], length, *others[axis:]], axis


def _is_float(dtype):
    return "float" in np.dtype(dtype).name


def awkward(rng, shape, dtype):
    """Many ties, and the ends of the type."""
    if _is_float(dtype):
        x = np.round(rng.standard_normal(shape) * pick(rng, 2, 1000)).astype(dtype)
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0], dtype)
    else:
        limits = np.iinfo(dtype)
        x = rng.integers(limits.min, limits.max, shape, dtype) // pick(rng, 1, limits.max // 4)
        special = np.array([limits.min, limits.max], dtype)
    return np.where(rng.random(shape) < pick(rng, 0, 0.02, 0.5), rng.choice(special, shape), x)


def terms(rng, shape, dtype, multiplied=False):
    """Their sums, or their products, are the same in any order."""
    if not _is_float(dtype):
        return awkward(rng, shape, dtype) | int(multiplied)
    if not multiplied:
        return rng.integers(-4, 5, shape).astype(dtype)
    doubles = rng.choice([0.5, 1, 2], shape, p=[0.01, 0.98, 0.01])
    return (rng.choice([-1, 1], shape) * doubles).astype(dtype)


def top_k(rng, length=None):
    shape, axis = _shape(rng, length or pick(rng, 17, 33, 100, 257, 600, 1100))
    x, length = awkward(rng, shape, pick(rng, *FLOATS, *INTEGERS)), shape[axis]
    count = ints(min(length, pick(rng, 1, 2, 5, 31, 100, length // 2, length)))
    options = {"axis": axis, "largest": pick(rng, 0, 1), "constants": (1,), "outputs": 2}
    return node_model("TopK", [x, count], 24, **options)


def extreme_position(rng, length=None):
    shape, axis = _shape(rng, length or pick(rng, 33, 257, 2100))
    x = awkward(rng, shape, pick(rng, *FLOATS, *INTEGERS))
    options = {"axis": axis, "select_last_index": pick(rng, 0, 1)}
    return node_model(pick(rng, "ArgMax", "ArgMin"), [x], 13, **options)


def running(rng, length=None):
    shape, axis = _shape(rng, length or pick(rng, 33, 100, 257, 600, 2100))
    operator = pick(rng, "CumSum", "CumSum", "CumProd")
    x = terms(rng, shape, pick(rng, *FLOATS, *INTEGERS[:4]), operator == "CumProd")
    options = {"exclusive": pick(rng, 0, 1), "reverse": pick(rng, 0, 1), "constants": (1,)}
    return node_model(operator, [x, np.int64(axis)], 26, **options)


def _scatter(rng, operator, shape, indices, update_shape, **options):
    reduction = pick(rng, "none", "add", "add", "mul", "max", "min", "mean")
    dtype = pick(rng, *FLOATS, np.int32, np.int32, *INTEGERS)
    if reduction in ("add", "mul", "mean"):
        x, updates = (terms(rng, s, dtype, reduction == "mul") for s in (shape, update_shape))
    else:
        x, updates = (awkward(rng, s, dtype) for s in (shape, update_shape))
    return node_model(operator, [x, indices, updates], 29, reduction=reduction, **options)


def scatter_elements(rng, length=None):
    update_shape, axis = _shape(rng, length or pick(rng, 65, 100, 257, 600))
    shape = [size + pick(rng, 0, 1) for size in update_shape]
    shape[axis] = size = pick(rng, 1, 2, 30, 1000)
    indices = rng.integers(-size, size, update_shape).astype(pick(rng, np.int32, np.int64))
    return _scatter(rng, "ScatterElements", shape, indices, update_shape, axis=axis)


def scatter_nd(rng, length=None):
    sizes, rest = pick(rng, [1], [3], [200], [4, 9]), pick(rng, [], [3], [2, 2])
    which = [length] if length else pick(rng, [65], [9, 11], [300], [2, 290])
    indices = rng.integers(0, sizes, (*which, len(sizes)))
    return _scatter(rng, "ScatterND", [*sizes, *rest], indices, [*which, *rest])


def cache_update(rng, length=None):
    length, dtype = length or pick(rng, 65, 130), pick(rng, *FLOATS, np.int8)
    cache, update = (awkward(rng, (2, 2, n, 3), dtype) for n in (length + 20, length))
    mode = pick(rng, "linear", "circular")
    starts = rng.integers(0, 21 if mode == "linear" else 500, 2)
    return node_model("TensorScatter", [cache, update, starts], 24, mode=mode)


def unpooling(rng, length=None):
    x = awkward(rng, (1, 2, 3, length or pick(rng, 12, 50)), pick(rng, *FLOATS))
    offsets = rng.integers(0, pick(rng, 5, 4 * x.size), x.shape)
    return node_model("MaxUnpool", [x, offsets], 22, kernel_shape=[2, 2], strides=[2, 2])


def check_exactly(model, feed_sets, target):
    """The model gives the interpreter's numbers. Returns the modules."""
    expected = [backend.run_model(model, feeds, "numpy") for feeds in feed_sets]
    with checks.scheduled_for(target) as modules:
        rep = backend.prepare(model)
        for feeds, wanted in zip(feed_sets, expected, strict=True):
            for got, want in zip(rep.run(feeds), wanted, strict=True):
                wide = np.float64 if _is_float(want.dtype) else want.dtype
                assert got.dtype == want.dtype
                np.testing.assert_array_equal(got.astype(wide), want.astype(wide), strict=True)
    return modules


def exact_schedules(model, feed_sets, target):
    """The schedules of each compilation."""
    return [checks.schedules_in([module]) for module in check_exactly(model, feed_sets, target)]


def check_seeds(problem, seeds, length=None):
    """Returns the schedules that were used."""
    used = set()
    for rng in map(np.random.default_rng, seeds):
        target, (model, feeds) = random_target(rng), problem(rng, length)
        used.update(checks.schedules_in(check_exactly(model, [feeds], target)))
    return used
