"""With all their sizes left open, onnx's node cases give what a compilation for each shape gives.

This holds every operator to the rule that an open size of 1 is no special case.
"""

import copy
import pickle

import numpy as np
import pytest

from onnx_plaidml import Error, backend
from tests.conformance import suite
from tests.support import assert_close

PARTS = 40
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")


def opened(model):
    model = copy.deepcopy(model)
    for info in model.graph.input:
        for dimension in info.type.tensor_type.shape.dim:
            dimension.Clear()
    return model


def shrunk(inputs):
    """The inputs, then with each size cut to 1 wherever it occurs, then with each axis so."""
    yield inputs
    for size in sorted({size for x in inputs for size in x.shape if size > 1}):
        yield [x[*(slice(1 if n == size else n) for n in x.shape), ...] for x in inputs]
    for position, x in enumerate(inputs):
        for axis in (axis for axis, size in enumerate(x.shape) if size > 1):
            yield [*inputs[:position], x.take([0], axis), *inputs[position + 1 :]]


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Error:
        return None


def assert_open_sizes_are_right(case, engine):
    inputs, expected = case.data_sets[0]
    if not all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *expected)):
        return
    model, feed_sets = opened(case.model), list(shrunk(list(map(np.asarray, inputs))))
    alone = [outcome(backend.run_model, model, feeds, engine="numpy") for feeds in feed_sets]
    # Sizes become 1 in a compilation for larger ones, and grow in a compilation for 1.
    for step in (1, -1) if alone[0] is not None else ():
        rep = backend.prepare(model, engine=engine, specialise=False)
        for feeds, want in list(zip(feed_sets, alone, strict=True))[::step]:
            got, shapes = outcome(rep.run, feeds), [x.shape for x in feeds]
            assert (got is None) == (want is None), shapes
            if got is not None:
                assert_close(got, want, 1e-3)


def check_part(part, engine, cache):
    faults = []
    for listed in [case for case in suite.cases(cache) if case.operator][part::PARTS]:
        try:
            if not listed.operator.startswith(_RANDOM):
                assert_open_sizes_are_right(pickle.loads(listed.pickled), engine)
        except Exception as error:
            faults.append(
                f"{listed.name}: {type(error).__name__} {' '.join(str(error).split())[:200]}"
            )
    assert not faults, "\n".join(faults)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "part"),
    [*(("numpy", n) for n in range(PARTS)), *(("native", n) for n in range(0, PARTS, 4))],
)
def test_node_cases_with_open_sizes(part, engine, require_engine, pytestconfig):
    check_part(part, require_engine(engine), pytestconfig.cache.mkdir("conformance"))
