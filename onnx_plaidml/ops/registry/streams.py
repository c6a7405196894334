"""Where a node that is random gets its numbers."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

RandomStream: TypeAlias = Callable[[float | None], np.random.Generator]
"""Gives a host step its generator for a seed. The generator lasts from one run to the next."""


_default_seeds: "np.random.SeedSequence | None" = None


def set_default_seed(seed: int) -> None:
    """Each node without a seed then gets its own from this one, in the order of their planning."""
    global _default_seeds
    _default_seeds = np.random.SeedSequence(seed % 2**64)


def random_stream() -> RandomStream:
    default = _default_seeds.spawn(1)[0] if _default_seeds else None
    return functools.cache(functools.partial(_generator, default))


def _generator(default: "np.random.SeedSequence | None", seed: float | None) -> np.random.Generator:
    if isinstance(seed, int):
        # Dropout's cases in ONNX expect the numbers of NumPy's first generator, which never change.
        bits = np.random.MT19937()
        bits.state = np.random.RandomState(seed % 2**32).get_state(legacy=False)
        return np.random.Generator(bits)
    return np.random.default_rng(default if seed is None else int(np.float64(seed).view(np.uint64)))
