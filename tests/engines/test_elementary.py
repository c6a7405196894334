import math

import numpy as np
import pytest

from onnx_plaidml import backend
from tests.support import parse

EXACT = {"Abs": np.abs, "Round": np.rint, "Floor": np.floor, "Ceil": np.ceil}
CLOSE = {"Exp": np.exp, "Tanh": np.tanh, "Erf": np.vectorize(math.erf)}


@pytest.fixture(scope="module")
def arguments():
    special = [0.0, 0.5, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, 88.72, 88.73, 2400, 3e38, np.inf, np.nan]
    values = [*special, *np.linspace(0, 12, 20001), *np.geomspace(1e-30, 200, 20000)]
    return np.float32([*values, *np.negative(values)])


def test_functions_are_accurate_and_keep_special_values(opencl, arguments):
    names = [*EXACT, *CLOSE]
    body = " ".join(f"{name.lower()} = {name}(x)" for name in names)
    model = parse(f"g (float[n] x) => ({', '.join(names).lower()}) {{ {body} }}")
    results = dict(zip(names, backend.run_model(model, arguments, engine=opencl), strict=True))
    for name, function in (EXACT | CLOSE).items():
        with np.errstate(over="ignore"):
            want = function(arguments.astype(np.float64)).astype(np.float32)
        # A GPU's own erf may be 16 units in the last place off, and it may flush denormals.
        tolerance = 0 if name in EXACT else 2e-6
        np.testing.assert_allclose(results[name], want, tolerance, 1.2e-38, err_msg=name)
        is_number = ~np.isnan(want)
        assert (np.signbit(results[name]) == np.signbit(want))[is_number].all(), name
    for name in ("Tanh", "Erf"):
        assert (np.abs(results[name][np.abs(arguments) > 11]) == 1).all()
