"""Where a node that is random gets its numbers."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

RandomStream: TypeAlias = Callable[[float | None], np.random.Generator]
"""Gives a host step its generator for a seed. The generator lasts from one run to the next."""


def random_stream() -> RandomStream:
    return functools.cache(_generator)


def _generator(seed: float | None) -> np.random.Generator:
    if isinstance(seed, int):
        # Dropout's cases in ONNX expect the numbers of NumPy's first generator, which never change.
        bits = np.random.MT19937()
        bits.state = np.random.RandomState(seed % 2**32).get_state(legacy=False)
        return np.random.Generator(bits)
    return np.random.default_rng(None if seed is None else int(np.float64(seed).view(np.uint64)))
