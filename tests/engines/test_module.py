"""A module is plain data, so that it can be stored."""

import dataclasses
import pickle

import numpy as np
import pytest

from onnx_plaidml import DeviceError, backend
from tests.engines.gpu import checks
from tests.support import assert_close, parse, random

MODEL = parse(
    """g (float[n, 32, 20, 20] x) => (y) {
        c = Conv<pads=[1,1,1,1]>(x, w)  f = Reshape(c, rows)  y = GRU<hidden_size=9>(f, a, b)
    }""",
    w=random(32, 32, 3, 3) / 17,
    rows=np.int64([32, -1, 400]),
    a=random(1, 27, 400) / 20,
    b=random(1, 27, 9),
)


def leaves(value):
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        value = [*value.items()]
    if isinstance(value, list | tuple):
        return {kind for item in value for kind in leaves(item)}
    return {np.dtype if isinstance(value, np.dtype) else type(value)}


def test_a_module_holds_only_numbers_text_and_arrays_and_runs_from_a_copy(generating):
    engine = backend.prepare(MODEL, engine=generating)._runtime.engine
    with checks.running_on(engine) as modules:
        rep = backend.prepare(MODEL)
        for n in (2, 3):
            expected = rep.run(x := random(n, 32, 20, 20))
    module = modules[-1]
    assert leaves(module) <= {int, float, bool, str, type(None), np.dtype, np.ndarray}
    copy = engine.load(pickle.loads(pickle.dumps(module)))
    assert_close(copy.run([x], module.examples), expected, 0)


def test_kernels_with_narrow_indexes_refuse_a_huge_input(opencl):
    from onnx_plaidml.compiler.target import gpu_target

    with checks.scheduled_for(gpu_target()) as modules:
        rep = backend.prepare(parse("g (float[n] x) => (y) { y = Neg(x) }"))
        for n in (2, 3):
            rep.run(random(n))
    (name,) = modules[-1].examples
    with pytest.raises(DeviceError, match="not generated for the sizes"):
        rep._runtime.engine.load(modules[-1]).run([random(3)], {name: 2**31})
