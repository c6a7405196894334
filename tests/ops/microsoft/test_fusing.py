"""Each attention operator, with any of its options, reaches the kernel that stores no scores."""

import pytest

from onnx_plaidml import backend
from onnx_plaidml.compiler.target import gpu_target
from onnx_plaidml.engines import choice
from tests.engines.gpu import checks
from tests.ops.microsoft import properties
from tests.support import assert_close

NAMES = "Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention"
QUICK = 0, 5
"""The second draws one token for a fixed number of keys."""
SEEDS = [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in range(12)]


class Longer(properties.Draw):
    """A softmax over one key is no attention."""

    def size(self, low=1, high=5):
        return super().size(max(low, 2), high)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("schedules", ["cpu", pytest.param("gpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_attention_is_one_kernel(name, schedules, seed, require_engine):
    if schedules == "cpu":
        context = checks.running_on(choice.open_engine(None, require_engine("native")))
    else:
        context = checks.scheduled_for(gpu_target(), require_engine("opencl"))
    make, cases = dict(properties.all_properties())[name], []
    for run in range(2):
        draw = Longer(seed, run)
        inputs, options = make(draw)
        options["outputs"] = min(options["outputs"], 3)  # the fourth shows the scores
        model, feeds = properties.model_of(name, draw, inputs, options)
        cases.append((feeds, backend.run_model(model, feeds, engine="numpy")))
    with context as modules:
        rep = backend.prepare(model)
        for feeds, want in cases:
            assert_close(rep.run(feeds), want, 2e-3)
    assert modules
    for module in modules:
        assert checks.schedules_in([module]).count("attention") == 1
