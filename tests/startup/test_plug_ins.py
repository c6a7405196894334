"""A stored plan never outlives the plug-in that it was lowered by."""

import sys
import types

import numpy as np
import pytest

from onnx_plaidml import backend
from tests.startup.models import deeds
from tests.support import assert_close, node_model

X = np.float32([1, -2, 3])
HEADER = """
import functools, os
import numpy as np
import helpers_of_a_plug_in as helpers
from onnx_plaidml import extend, tile
register = extend.operator("Scale", since=1, domain="test.stored")
"""
SOURCES = {
    "its code": "@register\ndef scale(x): return x * {}",
    "a default": "@register\ndef scale(x, *, factor={}): return x * factor",
    "a global": "F = {}\n@register\ndef scale(x): return x * F",
    "an array": "F = np.float32([{}])\n@register\ndef scale(x): return x * tile.constant(F)",
    "a function": "def f(x): return x * {}\n@register\ndef scale(x): return f(x)",
    "a cached one": "@functools.cache\ndef f(): return {}\n@register\ndef scale(x): return x * f()",
    "a closure": "def make(f):\n  def scale(x): return x * f\n  return scale\nregister(make({}))",
    "a module": "helpers.F = {}\n@register\ndef scale(x): return x * helpers.F",
}
UNKNOWABLE = {
    "a variable": "os.environ['F'] = '{}'\n@register\ndef scale(x): return x * int(os.getenv('F'))",
    "a class": "class C: f = {}\n@register\ndef scale(x): return x * C.f",
    "an object": "class C: f = {}\nc = C()\n@register\ndef scale(x): return x * c.f",
    "an import": "helpers.F = {}\n@register\ndef scale(x):\n"
    "  from helpers_of_a_plug_in import F\n  return x * F",
    "a module passed on": "helpers.F = {}\ndef f(m): return m.F\n"
    "@register\ndef scale(x): return x * f(helpers)",
}


@pytest.fixture
def start(native, told, monkeypatch):
    helpers = types.ModuleType("helpers_of_a_plug_in")
    monkeypatch.setitem(sys.modules, helpers.__name__, helpers)
    monkeypatch.setenv("F", "0")

    def with_factor(source, factor, constants=()):
        # Each source has its own operator, since another function cannot take one over.
        name = f"Scale{[*SOURCES.values(), *UNKNOWABLE.values()].index(source)}"
        exec(HEADER.replace("Scale", name) + source.format(factor), {"__name__": "plug_in"})
        model, feeds = node_model(name, [X], 1, domain="test.stored", constants=constants)
        assert_close(backend.prepare(model, engine=native).run(feeds), [X * factor])
        return told()

    return with_factor


@pytest.mark.parametrize("part", SOURCES)
def test_a_plug_in_hits_until_it_changes(start, part):
    start(SOURCES[part], 2)
    assert deeds(start(SOURCES[part], 2)) == {"Loaded"}
    assert start(SOURCES[part], 3)[0].endswith("differs in its plug-ins")


@pytest.mark.parametrize("part", UNKNOWABLE)
def test_one_that_may_change_unseen_is_not_stored(start, part):
    assert "may change unseen" in start(UNKNOWABLE[part], 2)[0]
    assert deeds(start(UNKNOWABLE[part], 3)) == {"Compiled"}


@pytest.mark.parametrize(
    "source", [SOURCES["a global"], UNKNOWABLE["a class"]], ids=["known", "not"]
)
def test_what_a_plug_in_has_folded_goes_with_it(start, source):
    for factor in (2, 3):
        start(source, factor, constants=[0])
