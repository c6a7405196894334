import numpy as np
import pytest

from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    node_model,
    random,
    run_node,
)


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_running_sums_and_products(axis, reverse, exclusive):
    options = {"exclusive": exclusive, "reverse": reverse}
    for x in (random(4, 1, 5), random(3, 4, 2, dtype="int64"), random(2, 0, 3)):
        assert_like_oracle("CumSum", [x, np.int32(axis)], 14, **options)
    x = random(4, 1, 5)
    (sums,) = run_node("CumSum", [x, np.int64(axis)], 14, **options)
    assert_close(run_node("CumProd", [np.exp(x), np.int64(axis)], 26, **options), [np.exp(sums)])


def test_an_exclusive_sum_is_untouched_by_its_own_cell():
    (y,) = run_node("CumSum", [np.float32([1, 1e30, np.inf]), np.int64(0)], 14, exclusive=1)
    np.testing.assert_array_equal(y, np.float32([0, 1, 1e30]))


def test_changing_sizes(engine):
    inputs = [random(2, 5), np.int64(1)]
    model, _ = node_model("CumSum", inputs, 14, constants=[1], exclusive=1, reverse=1)
    feeds = [{"x0": random(2, n)} for n in (5, 7, 20, 300)]
    assert_follows_sizes(model, feeds, engine=engine, compilations=2)


@pytest.mark.parametrize("length", [0, 1, 2, 8, 9, 64, 65, 5000])
def test_log_cum_sum_exp_over_a_wide_range(length):
    x = random(length, 2) + np.linspace([-900, 0], [900, 0], length, dtype=np.float32)
    (y,) = run_node("LogCumSumExp", [x], 29)
    np.testing.assert_allclose(y, np.logaddexp.accumulate(x.astype(float)), rtol=1e-6, atol=1e-6)


def test_log_cum_sum_exp_of_special_values(engine):
    x = np.float32([-np.inf] * 9 + [0, 0, np.inf, 1, -np.inf, np.nan, np.inf])
    (y,) = run_node("LogCumSumExp", [x], 29, engine=engine)
    want = [-np.inf] * 9 + [0, np.log(2), np.inf, np.inf, np.inf, np.nan, np.nan]
    np.testing.assert_allclose(y, want, rtol=1e-6)


@pytest.mark.parametrize("shape, axis", [((40, 4111), 0), ((3, 9, 5, 7), 1), ((2, 300, 77), 1)])
def test_sums_along_an_outer_axis(shape, axis, engine):
    assert_like_oracle("CumSum", [random(*shape), np.array(axis)], 14, engine=engine, reverse=axis)
