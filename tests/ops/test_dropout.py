import numpy as np
import pytest

from onnx_plaidml import ModelError, backend
from tests.support import assert_close, node_model, random, run_node

X = random(100, 100)


@pytest.mark.parametrize(("opset", "mask_type"), [(6, "f"), (7, "f"), (10, bool), (22, bool)])
def test_inference_changes_nothing(opset, mask_type):
    assert_close(run_node("Dropout", [X], opset, outputs=2), [X, np.ones(X.shape, mask_type)])


@pytest.mark.parametrize(
    ("ratio", "training", "constants", "on_host"),
    [(0.5, False, [2], False), (0, True, [1], False), (0.5, False, [], True)],
)
def test_only_possible_training_visits_the_host(ratio, training, constants, on_host):
    inputs = [X, np.float32(ratio), np.bool_(training)]
    model, feeds = node_model("Dropout", inputs, 13, constants=constants)
    rep = backend.prepare(model, engine="numpy")
    assert_close(rep.run(feeds), [X])
    assert ("host" in rep._runtime.placement.values()) == on_host


@pytest.mark.parametrize(
    ("opset", "extra", "options"),
    [(13, [np.float32(0.25), np.True_], {}), (6, [], {"is_test": 0, "ratio": 0.25})],
)
def test_training_drops_afresh_and_rescales(opset, extra, options):
    constants = range(1 + len(extra))
    model, _ = node_model("Dropout", [X, *extra], opset, outputs=2, constants=constants, **options)
    rep = backend.prepare(model, engine="numpy")
    y, mask = rep.run([])
    assert 0.7 < mask.mean() < 0.8
    assert_close(y, X * mask / np.float32(0.75))
    assert (rep.run([])[1] != mask).any()


def test_a_seed_decides_the_mask():
    first, again, other = (
        run_node("Dropout", [X, None, np.True_], 13, seed=seed)[0] for seed in (1, 1, -2)
    )
    assert (first == again).all() and (first != other).any()


def test_a_ratio_of_one_is_refused():
    with pytest.raises(ModelError, match="ratio is 1"):
        run_node("Dropout", [X, np.float32(1), np.True_], 13)


def test_each_run_takes_the_next_mask_of_a_seeds_series():
    model, feeds = node_model("Dropout", [X, None, np.True_], 13, outputs=2, seed=7)
    rep = backend.prepare(model, engine="numpy")
    for expected in np.random.RandomState(7).random_sample((3, *X.shape)) >= 0.5:
        assert_close(rep.run(feeds)[1], expected)
