"""One seed's graph: 2 to about 15 nodes, and the right outputs for each of its runs."""

import numpy as np

from tests.fuzz import graph_arithmetic as arithmetic
from tests.fuzz import graph_layers as layers
from tests.fuzz import graph_loops as loops
from tests.fuzz import graph_views as views
from tests.fuzz.graph_builder import LARGEST_TENSOR, Graph, need
from tests.fuzz.graph_themes import THEMES

FIRST_NETWORK = 5000
"""From this seed on, graphs are convolutional networks that are large enough for every schedule."""
FIRST_LOOP = 5300
"""From this seed on, graphs are small again, and have loops."""
CHANGING_RUNS = 5
_FAMILIES = (views.STEPS, arithmetic.STEPS, layers.STEPS)
_MIXES = ((0.4, 0.4, 0.2), (0.7, 0.25, 0.05), (0.2, 0.75, 0.05), (0.2, 0.3, 0.5))
_NETWORK_STEPS = (
    *[layers.plain_conv] * 8,
    *[layers.conv, arithmetic.binary, arithmetic.normalise, views.concat] * 2,
    *(layers.pool, layers.global_pool, layers.channels_last, layers.conv_transpose, layers.matmul),
    *(arithmetic.gate, arithmetic.softmax, arithmetic.quantise),
    *(views.pad, views.slice_, views.resize, views.move_blocks, views.shuffle_channels),
)
_TYPES = (*[np.float32] * 14, np.float16, np.float64, np.int32, np.int64, np.int8, np.uint8)
_SIZES = (1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 128, 257)


def changes_sizes(seed):
    return seed % 10 == 9 or (seed >= FIRST_NETWORK and seed % 10 == 4)


def random_graph(seed):
    g = Graph(seed, CHANGING_RUNS if changes_sizes(seed) else 1)
    is_network = FIRST_NETWORK <= seed < FIRST_LOOP
    theme = None if seed >= FIRST_NETWORK else THEMES.get(seed % 40)
    while not g.values:
        g.attempt(theme) if theme else g.attempt(_start, is_network)
    wanted = len(g.nodes) + g.pick(0, 1, 3) if theme else g.number(4, 13)
    mix = g.pick(*_MIXES)
    while len(g.nodes) < wanted:
        x = g.values[-1] if g.chance(0.8) else g.pick(*g.values)
        steps = _NETWORK_STEPS if is_network else _FAMILIES[g.rng.choice(3, p=mix)]
        if seed >= FIRST_LOOP and g.chance(0.4):
            steps = loops.STEPS
        g.attempt(_grow, g.pick(*steps), x)
    read = {name for node in g.nodes for name in node.input}
    g.outputs = [v for v in g.values[1:] if v.name not in read or v in g.shown or g.chance(0.08)]
    return g


def _start(g, is_network):
    rank, cells = g.pick(1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 5), g.pick(60, 600, 600, 6000, 6000, 60000)
    if is_network:
        shape = [
            g.pick(1, 1, 2, 3),
            g.pick(3, 16, 21, 32, 40, 64),
            g.number(5, 56),
            g.number(5, 56),
        ]
    elif rank == 4 and cells > 600 and g.chance(0.6):
        shape = [g.pick(1, 1, 2), g.pick(3, 8, 16, 21, 32, 40), g.number(5, 36), g.number(5, 36)]
    else:
        shape = _shape_with(g, rank, cells)
    shapes = np.array([shape] * g.runs)
    if g.runs > 1:
        for axis in g.rng.permutation([0, 2, 3] if is_network else rank)[: g.pick(1, 1, 2, 3)]:
            size = shape[axis]
            others = [g.number(2, size + 9) for _ in range(g.runs - 2)]
            shapes[1:, axis] = [*others, g.pick(0, 1, 1, 2, 2 * size + 1)]
        shapes = shapes[g.rng.permutation(g.runs)] if g.chance(0.3) else shapes
    need(shapes.prod(1).max() <= LARGEST_TENSOR // 2)
    dtype, whole = np.float32 if is_network else g.pick(*_TYPES), g.chance(0.35)
    g.values.append(g.input([g.numbers(tuple(s), dtype, whole=whole) for s in shapes]))


def _shape_with(g, rank, cells):
    sizes = _SIZES + (1000, 4099) * (rank < 3) + (20001,) * (rank == 1)
    while True:
        shape = [g.pick(*sizes) for _ in range(rank)]
        if cells / 10 < np.prod(shape) <= cells:
            return shape


def _grow(g, step, x):
    y = step(g, x)
    need(any(array.size for array in y.arrays))
    need(max(array.size for array in y.arrays) > 1 or g.chance(0.2))
    g.values.append(y)
