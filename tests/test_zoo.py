import numpy as np
import onnx
import pytest

from onnx_plaidml import ModelError, zoo
from tests.support import oracle, random

_LARGE = ("bvlc_alexnet", "vgg19", "zfnet512")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.slow) if n in _LARGE else n for n in zoo.NAMES]
)
def test_outputs_are_finite_unsaturated_and_depend_on_the_input(name):
    model = zoo.light_model(name)
    onnx.checker.check_model(model)
    (image,) = model.graph.input
    first, second = (oracle(model, {image.name: random(1, 3, 224, 224, seed=n)})[0] for n in (0, 1))
    assert np.isfinite(first).all()
    runner_up, best = np.sort(first, axis=None)[-2:]
    assert best > 3 * first.mean()
    assert runner_up > best / 100
    assert np.abs(first - second).max() > best / 200


def test_weights_are_the_same_every_time():
    assert zoo.light_model("squeezenet") == zoo.light_model("squeezenet")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ModelError, match="squeezenet"):
        zoo.light_model("../other")
