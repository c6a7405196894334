import numpy as np
import pytest

from tests.support import assert_follows_sizes, ints, parse, random

LENGTHS = [{"x": random(n)} for n in (30, 41, *range(20, 120, 3))]


def on_length(body, **weights):
    """A model whose `body` computes `y` from `x` and from `n`, its length as a float."""
    text = f"g (float[N] x) => (float[M] y) {{ s = Shape(x) n = Cast<to = 1>(s) {body} }}"
    return parse(text, **{name: np.asarray(value) for name, value in weights.items()})


@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Round"])
@pytest.mark.parametrize(
    ("operator", "operand"), [("Mul", 2), ("Mul", 0.7), ("Div", 3), ("Div", 0.3), ("Pow", 0.5)]
)
def test_float_arithmetic_on_a_size_is_exact_without_recompiling(operator, operand, rounding):
    body = f"a = {operator}(n, c) b = {rounding}(a) r = Cast<to = 7>(b) y = Tile(x, r)"
    assert_follows_sizes(on_length(body, c=np.float32(operand)), LENGTHS, compilations=2)


def test_a_derived_size_may_change_sign_and_pass_through_zero(engine):
    body = (
        "a = Sub(n, c) b = Div(a, d) r = Cast<to = 7>(b) p = Concat<axis = 0>(r, z) y = Pad(x, p)"
    )
    model = on_length(body, c=np.float32(70), d=np.float32(9), z=ints(0))
    assert_follows_sizes(model, LENGTHS, engine=engine, compilations=8)


def test_padding_to_a_multiple():
    body = """a = Div(n, c) b = Ceil(a) m = Mul(b, c) t = Cast<to = 7>(m) e = Sub(t, s)
        p = Concat<axis = 0>(z, e) y = Pad(x, p)"""
    assert_follows_sizes(on_length(body, c=np.float32(32), z=ints(0)), LENGTHS, compilations=4)


def test_scales_computed_from_sizes_recompile_only_when_they_change():
    body = "t = Add(n, c) m = Max(t, d) f = Add(m, m) k = Div(f, t) y = Resize(x, , k)"
    assert_follows_sizes(on_length(body, c=np.float32(1), d=np.float32(0)), LENGTHS, compilations=2)
    assert_follows_sizes(
        on_length(body, c=np.float32(1), d=np.float32(25)), LENGTHS, compilations=4
    )


@pytest.mark.parametrize(("share", "compilations"), [(1, 2), (0.5, None)])
def test_a_float_range_up_to_a_size(share, compilations):
    body = "a = Mul(n, c) e = Squeeze(a) y = Range(z, e, d)"
    model = on_length(body, c=np.float32(share), z=np.float32(0), d=np.float32(1))
    assert_follows_sizes(model, LENGTHS, compilations=compilations)


def test_a_size_counted_from_a_table_of_changing_length():
    body = """o = ConstantOfShape<value = int64[1] {2}>(s) r = ReduceSum(o) y = Tile(x, r)"""
    assert_follows_sizes(on_length(body), LENGTHS, compilations=2)
