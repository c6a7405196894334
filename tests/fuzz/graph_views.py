"""Steps that move cells about. Each takes a graph and one of its tensors, and returns a new one."""

import numpy as np

from tests.fuzz.graph_builder import fixed, need
from tests.support import ints


def axis_of(g, x):
    """One axis, counted from either end."""
    return g.number(-x.rank, x.rank - 1)


def axes_of(g, x):
    chosen = g.rng.permutation(x.rank)[: g.number(1, min(x.rank, 3))]
    return [int(axis) - g.pick(0, x.rank) for axis in chosen]


def shortest(x, axis):
    """The least length of an axis in the runs where it has any."""
    return int(min((n for n in x.shape[axis] if n), default=0))


def sizes_vector(g, x, entries):
    """A shape as exporters compute it. An entry is an int, or a list of axes of `x` to multiply."""
    parts = []
    for entry in entries:
        if isinstance(entry, int):
            parts.append(ints(entry))
        elif not np.ptp(product := np.prod([x.shape[axis] for axis in entry], 0)):
            parts.append(ints(product[0]))
        else:
            sizes = g.node("Gather", g.node("Shape", x), ints(*entry))
            parts.append(g.node("ReduceProd", sizes) if len(entry) > 1 else sizes)
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return g.node("Concat", *parts, axis=0)


def _divisor(g, size):
    common = int(np.gcd.reduce(size))
    return g.pick(*[n for n in range(2, min(common, 64)) if common % n == 0] or [1])


def transpose(g, x):
    need(x.rank > 1)
    return g.node("Transpose", x, perm=g.rng.permutation(x.rank).tolist())


def merge_axes(g, x):
    first = g.number(0, x.rank - 2)
    last = g.number(first + 1, x.rank - 1)
    merged = g.pick(-1, [*range(first, last + 1)])
    entries = [*[0] * first, merged, *([axis] for axis in range(last + 1, x.rank))]
    return g.node("Reshape", x, sizes_vector(g, x, entries))


def split_axis(g, x):
    need(x.rank < 6)
    axis = g.number(0, x.rank - 1)
    halves = g.rng.permutation([-1, _divisor(g, x.shape[axis])]).tolist()
    entries = [*[0] * axis, *halves, *([later] for later in range(axis + 1, x.rank))]
    return g.node("Reshape", x, sizes_vector(g, x, entries))


def reshape(g, x):
    """To a shape that has little to do with the old one."""
    left, entries = np.array([array.size for array in x.arrays]), [-1]
    for _ in range(g.number(0, 3)):
        entries.append(_divisor(g, left))
        left //= entries[-1]
    return g.node("Reshape", x, g.rng.permutation(entries))


def shuffle_channels(g, x):
    need(1 < x.rank < 5)
    groups = _divisor(g, x.shape[1])
    rest = [[axis] for axis in range(2, x.rank)]
    y = g.node("Reshape", x, sizes_vector(g, x, [0, groups, -1, *rest]))
    y = g.node("Transpose", y, perm=[0, 2, 1, *range(3, y.rank)])
    return g.node("Reshape", y, g.node("Shape", x))


def change_rank(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if (size == 1).all()]
    if ones and g.chance(0.6):
        return g.node("Squeeze", x, ints(g.pick(*ones)))
    if g.chance(0.3):
        return g.node("Flatten", x, axis=g.number(0, x.rank))
    need(x.rank < 6)
    return g.node("Unsqueeze", x, ints(g.number(-x.rank - 1, x.rank)))


def slice_(g, x):
    axes, bounds = axes_of(g, x), []
    for axis in axes:
        margin = int(x.shape[axis].max()) // 3
        step = g.pick(1, 1, 1, 2, 3, -1, -1, -2)
        low, high = g.number(0, margin), g.number(0, margin)
        if step > 0:
            bounds.append((low, g.pick(-high or 2**62, 2 * margin + 1 + high), step))
        else:
            bounds.append((-1 - high, low - 1 if low else -(2**62), step))
    starts, ends, steps = (ints(*column) for column in zip(*bounds, strict=True))
    return g.node("Slice", x, starts, ends, ints(*axes), steps)


def pad(g, x):
    mode, axes = g.pick("constant", "constant", "edge", "reflect", "wrap"), axes_of(g, x)
    lengths = [shortest(x, axis) for axis in axes] * 2
    most = [3 if mode in ("constant", "edge") else min(3, n - 1) for n in lengths]
    least = [-1 if mode == "constant" and x.shape[a].min() > 2 else 0 for a in axes] * 2
    pads = ints(*map(g.number, least, most))
    fill = g.pick(None, g.numbers((), x.dtype, whole=True)) if mode == "constant" else None
    return g.node("Pad", x, pads, fill, ints(*axes), mode=mode)


def concat(g, x):
    axis = axis_of(g, x)

    def others(value):
        return [size.tolist() for n, size in enumerate(value.shape) if n != axis % x.rank]

    fitting = [v for v in g.values if (v.dtype, v.rank, others(v)) == (x.dtype, x.rank, others(x))]
    pieces = [x]
    for _ in range(g.pick(1, 1, 2, 3)):
        shape = x.shape
        shape[axis] = g.pick(0, 1, 2, 3, 5, 8, 16, shape[axis])
        piece = g.pick(*fitting) if fitting and g.chance(0.7) else g.operand(x, shape)
        pieces.insert(g.number(0, len(pieces)), piece)
    return g.node("Concat", *pieces, axis=axis)


def split(g, x):
    axis, count = axis_of(g, x), g.pick(2, 2, 3)
    need(x.shape[axis].min() >= count * (count - 1))
    if g.chance(0.5):
        pieces = g.node("Split", x, axis=axis, num_outputs=count, outputs=count)
    else:
        length = fixed(x.shape[axis])
        cuts = np.sort(g.rng.integers(1, length, count - 1))
        pieces = g.node("Split", x, np.diff([0, *cuts, length]), axis=axis, outputs=count)
    g.values += pieces[1:]
    return pieces[0]


def expand(g, x):
    shape = [g.pick(1, 2, 3, 9) if (size == 1).all() else 1 for size in x.shape]
    return g.node("Expand", x, ints(*[g.pick(2, 3)] * (x.rank < 5 and g.chance(0.5)), *shape))


def tile(g, x):
    need(x.rank)
    return g.node("Tile", x, ints(*(g.pick(1, 1, 2, 3) for _ in range(x.rank))))


def _indexes(g, x, axis, shape):
    length, dtype = shortest(x, axis), g.pick(np.int64, np.int64, np.int32)
    need(length)
    return g.tensor(shape, lambda s: np.asarray(g.rng.integers(-length, length, s), dtype))


def gather(g, x):
    need(x.rank < 6)
    axis = axis_of(g, x)
    need(x.shape[axis].min())
    shape = g.pick((), (1,), (3,), (7,), (2, 3), (shortest(x, axis),))
    return g.node("Gather", x, _indexes(g, x, axis, shape), axis=axis)


def gather_elements(g, x):
    axis, shape = axis_of(g, x), x.shape
    need(x.shape[axis].min())
    shape[axis] = g.pick(1, 2, 5, shape[axis])
    return g.node("GatherElements", x, _indexes(g, x, axis, shape), axis=axis)


def _points(g, x, count):
    """Distinct positions in the first axes."""
    lengths = [int(size.min()) for size in x.shape[: g.number(1, x.rank)]]
    need(all(lengths))
    flat = g.rng.permutation(np.prod(lengths))[:count]
    points = np.stack(np.unravel_index(flat, lengths), -1).astype(np.int64)
    return g.tensor(points.shape, lambda _: points)


def gather_points(g, x):
    return g.node("GatherND", x, _points(g, x, g.pick(1, 4, 11)))


def scatter(g, x):
    if g.chance(0.5):
        points = _points(g, x, g.pick(1, 4, 11))
        updates = g.operand(x, [points.shape[0], *x.shape[fixed(points.shape[1]) :]])
        return g.node("ScatterND", x, points, updates, exact=True)
    axis, shape = axis_of(g, x), x.shape
    need(x.shape[axis].min() and x.dtype != bool)
    shape[axis] = g.pick(1, 2, 5)
    indexes, reduction = _indexes(g, x, axis, shape), g.pick("add", "max", "min")
    updates = g.operand(x, shape)
    return g.node("ScatterElements", x, indexes, updates, axis=axis, reduction=reduction)


def move_blocks(g, x):
    need(x.rank == 4)
    block = g.pick(2, 2, 3)
    if not (x.shape[1] % block**2).any():
        return g.node("DepthToSpace", x, blocksize=block, mode=g.pick("DCR", "CRD"))
    need(not (x.shape[2] % block).any() and not (x.shape[3] % block).any())
    return g.node("SpaceToDepth", x, blocksize=block)


def resize(g, x):
    """The scales are powers of two, so no coordinate is within rounding of another pixel."""
    need(x.rank == 4 and x.dtype == np.float32 and min(s.min() for s in x.shape[2:]) > 0)
    scales = [g.pick(1, 2, 2, 4, 0.5 if not (s % 2).any() else 2) for s in x.shape[2:]]
    mode = g.pick("nearest", "nearest", "linear", "linear", "cubic")
    transforms = ["half_pixel", "asymmetric", *["align_corners"] * (mode != "nearest")]
    y = g.node(
        "Resize",
        x,
        None,
        np.float32([1, 1, *scales]),
        mode=mode,
        coordinate_transformation_mode=g.pick(*transforms),
        nearest_mode=g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        exact=True,
    )
    if mode != "nearest":  # a coordinate has fewer digits the further it is from the corner
        reach = 2e-6 + 3e-7 * max(size.max() for size in x.shape[2:])
        y.errors = [
            e + reach * np.abs(a).max(initial=0) for e, a in zip(y.errors, x.arrays, strict=True)
        ]
    return y


def triangle(g, x):
    need(x.rank > 1)
    return g.node("Trilu", x, np.int64(g.number(-2, 2)), upper=g.pick(0, 1))


STEPS = [
    *[transpose] * 5,
    *[slice_, concat] * 4,
    *[pad] * 3,
    *[merge_axes, split_axis, reshape, change_rank, split, gather, move_blocks, resize] * 2,
    *(shuffle_channels, expand, tile, gather_elements, gather_points, scatter, triangle),
]
