"""An operator of another domain gets what it declares, and only that."""

import logging

import numpy as np
import onnx
import pytest

from onnx_plaidml import backend, extend
from tests.support import assert_close, parse, random

DOMAIN = "test.traits"
COUNTS = (3, 0, 1, 7, 2, 0, 1)


def double(x):
    return x + x


def choose_rows(x, keep):
    return np.array(keep.sum()), x[keep]


extend.operator("Double", 1, domain=DOMAIN)(double)
extend.operator("DoubleAnySize", 1, domain=DOMAIN, any_size=True)(double)
extend.host_step("Choose", 1, domain=DOMAIN)(choose_rows)
extend.host_step("ChooseCounted", 1, domain=DOMAIN, counted_axes=[None, 0])(choose_rows)
extend.host_step("ChooseByNode", 1, domain=DOMAIN, counted_axes=lambda _: [None, -2])(choose_rows)


def prepared(text):
    model = parse(text)
    model.opset_import.append(onnx.helper.make_opsetid(DOMAIN, 1))
    return backend.prepare(model, engine="numpy")


def compilations(caplog, body):
    """For a body that doubles the rows of `x` that `keep` marks."""
    rep, x = prepared(f"g (float[8,4] x, bool[8] keep) => (y) {{ {body} }}"), random(8, 4)
    with caplog.at_level(logging.INFO, "onnx_plaidml"):
        for count in COUNTS:
            assert_close(rep.run([x, np.arange(8) < count]), [2 * x[:count]])
    return sum(message.startswith("Compiled") for message in caplog.messages)


@pytest.mark.parametrize("name", ["DoubleAnySize", "Double"])
def test_any_size_saves_the_compilations_for_0_and_1(caplog, name):
    body = f"v = Compress<axis = 0>(x, keep)  y = {DOMAIN}.{name}(v)"
    assert (compilations(caplog, body) == 1) == (name != "Double")


@pytest.mark.parametrize("name", ["ChooseCounted", "ChooseByNode", "Choose"])
def test_a_counted_axis_is_open_from_the_first_run(caplog, name):
    body = f"count, v = {DOMAIN}.{name}(x, keep)  y = Add(v, v)"
    assert (compilations(caplog, body) == 1) == (name != "Choose")
