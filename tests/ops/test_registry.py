"""The registry against ONNX's schemas."""

import collections
import inspect
import math

import numpy as np
import onnx
import pytest

from onnx_plaidml import UnsupportedError, backend
from onnx_plaidml.ops import registry
from onnx_plaidml.ops.registry.schemas import schema_at
from tests.ops import operator_table
from tests.ops.versions import needs_all_opsets
from tests.support import assert_close, parse, random, run_node

NOT_ATTRIBUTES = {"output_count", "stream", "memo"}
OTHER_DEFAULTS = {
    ("GRU", "direction"): "forward",  # version 1 misspells it
    ("GridSample", "mode"): "linear",  # called bilinear in version 16
    ("LpPool", "kernel_shape"): inspect.Parameter.empty,  # version 1 gives its absence no meaning
    ("RNN", "activations"): (),  # one Tanh for each direction; the schema always lists two
}
REVIEWED = [
    schema
    for schema in onnx.defs.get_all_schemas_with_history()
    if schema.since_version <= registry.REVIEWED_OPSETS.get(schema.domain, math.inf)
]


def served_schemas():
    """For each implementation, the schemas that it serves."""
    served = collections.defaultdict(list)
    for table in (registry.registered(), registry.exceptions()):
        for schema in REVIEWED:
            versions = table.get((schema.domain, schema.name), {})
            if found := registry.serving(versions, schema.since_version):
                label = f"{schema.name}-{found.since}{'-host' if found.when else ''}"
                served[label].append((found, schema))
    return [
        pytest.param(pairs[0][0], [schema for _, schema in pairs], id=label)
        for label, pairs in sorted(served.items())
    ]


def each_implementation(test):
    test = pytest.mark.parametrize("implementation, schemas", served_schemas())(test)
    return needs_all_opsets(test)


def comparable(value):
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    if isinstance(value, bytes):
        return value.decode()
    return np.float32(value) if isinstance(value, int | float) else value


def test_every_version_of_every_standard_operator_is_served():
    table = registry.registered()
    missing = [
        f"{schema.name}-{schema.since_version}"
        for schema in REVIEWED
        if not schema.domain
        and not registry.serving(table.get(("", schema.name), {}), schema.since_version)
    ]
    assert missing == []


@each_implementation
def test_keywords_are_the_attributes(implementation, schemas):
    """A function for several versions takes all that any of them has, and nothing else."""
    parameters = implementation.signature.parameters.values()
    keywords = {p.name: p.default for p in parameters if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD)}
    attributes = [each for schema in schemas for each in schema.attributes.values()]
    attributes = [each for each in attributes if each.name != "consumed_inputs"]
    assert keywords.keys() - NOT_ATTRIBUTES == {attribute.name for attribute in attributes}
    for name in keywords.keys() - NOT_ATTRIBUTES:
        if (schemas[0].name, name) in OTHER_DEFAULTS:
            assert keywords[name] == OTHER_DEFAULTS[schemas[0].name, name]
            continue
        required = all(name in s.attributes and s.attributes[name].required for s in schemas)
        assert (keywords[name] is inspect.Parameter.empty) == required, name
        for attribute in attributes:
            if attribute.name == name and attribute.default_value.type:
                wanted = onnx.helper.get_attribute_value(attribute.default_value)
                assert comparable(keywords[name]) == comparable(wanted), name


@each_implementation
def test_positional_parameters_are_the_inputs(implementation, schemas):
    parameters = implementation.signature.parameters.values()
    single = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    variadic = [p for p in parameters if p.kind == p.VAR_POSITIONAL]
    most = max(schema.max_input for schema in schemas) + bool(implementation.measure)
    assert most >= 2**31 - 1 if variadic else len(single) == most
    for position, parameter in enumerate(single[:-1] if implementation.measure else single):
        required = all(is_required(schema, position) for schema in schemas)
        assert (parameter.default is parameter.empty) == required, parameter.name
    names = {p.name for p in (*single, *variadic)}
    for declared in ("sizes", "numbers", "values", "shapes"):
        assert names.issuperset(getattr(implementation, declared))
    assert implementation.since in {schema.since_version for schema in schemas}


def is_required(schema, position):
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    formal = schema.inputs[min(position, len(schema.inputs) - 1)]
    return position < schema.min_input and formal.option != optional


@needs_all_opsets
def test_the_table_in_the_docs_is_current():
    advice = "regenerate it with `python -m tests.ops.operator_table`"
    assert operator_table.PAGE.read_text("utf-8") == operator_table.current_page(), advice


def test_a_newer_opset_is_fine_for_an_unchanged_operator():
    x = random(3)
    assert_close(run_node("Neg", [x], 999), [-x])


def test_the_models_opset_counts_even_if_onnx_is_older(monkeypatch):
    monkeypatch.setattr(
        "onnx_plaidml.ops.registry.schemas.schema_at",
        lambda *key: schema_at(*key[:2], min(key[2], 22)),
    )
    [y] = run_node("HammingWindow", [np.int32(9)], 29, periodic=0, output_datatype=11)
    assert_close(y, np.hamming(9), 1e-7)


def test_a_version_that_nobody_reviewed_is_refused(monkeypatch):
    monkeypatch.setitem(registry.REVIEWED_OPSETS, "", 12)
    with pytest.raises(UnsupportedError, match=r"Neg.*changed in opset 13"):
        run_node("Neg", [random(3)], 17)


def test_an_operator_before_its_first_opset_takes_its_first_version():
    x = random(3)
    assert_close(run_node("Sign", [x], 7), [np.sign(x)])


def test_prepare_lists_every_unsupported_node():
    text = """g (bool c) => (float y) {
        a = Mystery(c)
        y = If(a) <then_branch = t () => (float r) { r = other.Riddle() },
                   else_branch = e () => (float a) { }>
    }"""
    listed = r"'a' \(Mystery, opset 17\).*\n.*'r' \(other.Riddle, opset 1\)"
    with pytest.raises(NotImplementedError, match=listed):
        backend.prepare(parse(text), engine="numpy")
