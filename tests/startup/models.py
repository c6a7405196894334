"""A model with all that a stored plan holds, and what it should give."""

import numpy as np

from tests.support import assert_close, parse, random

W, BIAS = random(160, 128), random(128)


def layered(w=W, bias=BIAS, alpha=0.25):
    """It has folded weights, a table from sizes, a host step and a segment after that."""
    text = f"""g (float[batch, n, 160] x) => (y, picked) {{
        u = Neg(w) p = MatMul(x, u) q = Add(p, bias) r = LeakyRelu<alpha = {alpha}>(q)
        n = Shape<start = 1, end = 2>(x) length = Cast<to = 1>(n) y = Div(r, length)
        zero = Constant<value = float {{0}}>() large = Greater(x, zero)
        where = NonZero(large) picked = ReduceSum<keepdims = 0>(where)
    }}"""
    return parse(text, w=w, bias=bias)


def assert_right(rep, batch=2, n=3, w=W, bias=BIAS, alpha=0.25):
    x = random(batch, n, 160)
    q = x @ -w + bias
    y = np.where(q > 0, q, q * np.float32(alpha)) / np.float32(n)
    assert_close(rep.run(x), [y, np.asarray(np.sum(np.nonzero(x > 0)))])


def deeds(lines):
    """Which of 'Compiled' and 'Loaded' the lines begin with."""
    return {line.split()[0] for line in lines} & {"Compiled", "Loaded"}
