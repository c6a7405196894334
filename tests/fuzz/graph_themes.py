"""Beginnings of graphs that chance would seldom give."""

import numpy as np

from tests.fuzz import graph_layers as layers
from tests.fuzz.graph_builder import need


def _fed(g, shape, make, open_axis=0):
    """An input, whose `open_axis` changes between runs."""
    shapes = np.array([shape] * g.runs)
    shapes[1:, open_axis] += g.rng.integers(1, 9, g.runs - 1)
    g.values.append(g.input([make(tuple(each)) for each in shapes]))
    return g.values[-1]


def narrow_image(g):
    """Small padded windows, mostly at an edge: optimisers get their guarded loads wrong."""
    sides = [g.number(3, 14), g.number(1, 9)][:: g.pick(1, 1, -1)]
    channels, whole = g.pick(1, 1, 2, 3, 4, 8, 8, 16, 17), g.chance(0.5)
    x = _fed(g, [g.pick(1, 1, 2), channels, *sides], lambda s: g.numbers(s, "f4", whole=whole), 2)
    for _ in range(g.pick(2, 3)):
        kernel = [g.pick(2, 3, 3, 4, 4, 5), g.pick(1, 1, 2, 3)][:: g.pick(1, 1, -1)]
        pads = g.pick([k // 2 for k in kernel] * 2, [g.number(0, k - 1) for k in kernel * 2])
        need(any(pads))
        need(all(x.shape[2 + n].min() + pads[n] + pads[2 + n] >= kernel[n] for n in range(2)))
        window = {"kernel_shape": kernel, "pads": pads, "strides": [g.pick(1, 2, 2), g.pick(1, 2)]}
        g.values.append(g.pick(layers.pool_over, layers.depthwise)(g, x, window))


THEMES = {3: narrow_image, 19: narrow_image}
"""By the seed modulo 20."""
