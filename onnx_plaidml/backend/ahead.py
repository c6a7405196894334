"""Do all of a model's compiling ahead of time, by running it on stand-ins."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnx_plaidml import background, cache
from onnx_plaidml.backend.random_inputs import random_inputs, trial_shapes
from onnx_plaidml.backend.rep import PlaidMLBackendRep
from onnx_plaidml.dtypes import is_integer
from onnx_plaidml.engines.protocol import Storing
from onnx_plaidml.errors import (
    Error,
    FallbackWarning,
    InputError,
    LimitError,
    ModelError,
    UnsupportedError,
)
from onnx_plaidml.graph import PathLike, ValueInfo
from onnx_plaidml.plan.declared import fixed_sizes, is_size, require_shape
from onnx_plaidml.plan.stored.keys import VARIABLE

Shapes = Mapping[str, Sequence[int]]


class Compilation(NamedTuple):
    """What `compile` has left in the cache."""

    cache_dir: Path
    device: str
    bytes: int
    """In the files that a start of this model reads."""


class _Trial(NamedTuple):
    """Sizes for the open dimensions."""

    batch: int
    tokens: int
    """For an input of integers."""
    cached: int
    extents: tuple[int, ...]
    """For the others, by turns. Multiples of 32 survive the halvings of vision networks."""


_TRIALS = (
    _Trial(1, 48, 20, (64, 96, 128)),
    _Trial(3, 7, 33, (160, 64, 96)),
    _Trial(1, 1, 40, (64,)),
    _Trial(1, 5, 0, (64,)),
    _Trial(2, 1, 1, (64,)),
)
"""The first is typical, since the kernels are made for it. The others find what it leaves out."""


def compile_ahead(
    prepare: Callable[[], PlaidMLBackendRep],
    shapes: Shapes | Sequence[Shapes],
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    cache_dir: PathLike | None,
) -> Compilation:
    shapes, inputs = _several("shapes", shapes), _several("inputs", inputs)
    with cache.collecting(None if cache_dir is None else Path(cache_dir)) as files:
        folder = cache.root()
        _require_writable(folder)
        rep = prepare()
        runtime = rep._runtime
        if not isinstance(runtime.engine, Storing):
            raise UnsupportedError(f"{rep.device} stores nothing; native and OpenCL devices do")
        if runtime.keys.engine is None:
            raise InputError(f"nothing can be stored while {VARIABLE} is 0")
        _run_all(rep, shapes, inputs)
        background.wait()
    for reason in runtime.unstored:
        message = f"a part of the model will be compiled at each start, because {reason}"
        warnings.warn(message, FallbackWarning, stacklevel=3)
    if not all(path.is_file() for path in files):
        raise LimitError(
            f"the model does not fit into {str(folder)!r}; free some of its disk, "
            "or raise ONNX_PLAIDML_CACHE_BYTES"
        )
    return Compilation(folder, rep.device, sum(path.stat().st_size for path in files))


def _several(name: str, given: Any) -> list[Any]:
    several = [given] if isinstance(given, Mapping) else given
    if not isinstance(several, list | tuple) or not all(isinstance(s, Mapping) for s in several):
        raise InputError(f"{name} is a dict by the inputs' names, or a list of such dicts")
    return list(filter(None, several))


def _require_writable(folder: Path) -> None:
    probe = folder / "writable"
    try:
        cache.replace(probe, b"")
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"the cache {str(folder)!r} cannot be written: {error}") from error


def _run_all(
    rep: PlaidMLBackendRep, shapes: Sequence[Shapes], inputs: Sequence[Mapping[str, Any]]
) -> None:
    declared = {info.name: info for info in rep.inputs}
    for name, shape in (item for each in shapes for item in each.items()):
        if not isinstance(shape, list | tuple) or not all(map(is_size, shape)):
            raise InputError(f"the shape of {name!r} is a list of sizes, 0 or more, not {shape!r}")
        if name in declared:
            require_shape(declared[name], shape)
    # What is given for an input of fixed shape, such as a scale, suits every other run too.
    fixed = {
        name: value
        for name, value in (inputs[0].items() if inputs else ())
        if name in declared and fixed_sizes(declared[name].shape) is not None
    }
    for given in inputs:
        _run(rep.run, rep.inputs, given, {})
    for each in shapes:
        _run(rep.run, rep.inputs, fixed, each)
    failures = list(_failures_of_trials(rep, fixed))
    if len(failures) == len(_TRIALS) and not (shapes or inputs):
        raise type(failures[0])(
            f"the model does not run on made-up inputs; give it real ones, or shapes: {failures[0]}"
        ) from failures[0]
    for each in shapes:
        _run(rep.specialise, rep.inputs, fixed, each)


def _failures_of_trials(rep: PlaidMLBackendRep, fixed: Mapping[str, Any]) -> Iterator[Error]:
    """A model need not take every size that it leaves open."""
    tried = []
    for trial in _TRIALS:
        shapes = trial_shapes(rep.inputs, {}, functools.partial(_open_size, trial))
        if shapes in tried:
            continue
        try:
            _run(rep.run, rep.inputs, fixed, shapes)
            tried.append(shapes)
        except (InputError, LimitError, ModelError, UnsupportedError) as error:
            yield error


def _open_size(trial: _Trial, info: ValueInfo, axis: int) -> int:
    assert info.shape is not None
    is_whole = info.dtype is not None and is_integer(info.dtype)
    if "past" in str(info.shape[axis]):
        return trial.cached
    if axis == 0 and (len(info.shape) > 1 or "batch" in str(info.shape[axis])):
        return trial.batch
    return trial.tokens if is_whole else trial.extents[axis % len(trial.extents)]


def _run(
    run: Callable[[Any], object],
    infos: Sequence[ValueInfo],
    given: Mapping[str, Any],
    shapes: Shapes,
) -> None:
    made_up = random_inputs(infos, given, shapes)
    # Ones make a mask that hides nothing, and a length that is not 0.
    ones = {name: np.ones_like(x) for name, x in made_up.items() if is_integer(x.dtype)}
    try:
        run({**made_up, **ones, **given})
    except InputError:
        if not ones:
            raise
        run({**made_up, **{name: np.zeros_like(x) for name, x in ones.items()}, **given})
