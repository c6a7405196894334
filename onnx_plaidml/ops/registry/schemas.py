"""Hold a node against what ONNX's schema says about its attributes and inputs."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from onnx_plaidml.dtypes import STRING, Array
from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph import Graph, Node, ValueInfo

_ATTRIBUTE_KINDS: dict[str, tuple[Any, str]] = {
    "INT": (int, "integer"),
    "FLOAT": (int | float, "number"),
    "STRING": (str, "string"),
    "TENSOR": (np.ndarray, "tensor"),
    "SPARSE_TENSOR": (np.ndarray, "tensor"),
    "GRAPH": (Graph, "graph"),
    "TYPE_PROTO": (ValueInfo, "type"),
}
_FLAGS = """
    align_corners allowzero antialias ceil_mode count_include_pad exclude_outside exclusive
    interleaved inverse is_causal keepdims largest new_axis noop_with_empty_axes onesided periodic
    reverse saturate select_last_index sorted training_mode
"""
_FLAG_NAMES = frozenset(_FLAGS.split())
"""Runtimes disagree on whether a value other than 0 and 1 sets these."""
_ANNOTATIONS: dict[str, Any] = {
    "INT": int,
    "FLOAT": float,
    "STRING": str,
    "INTS": Sequence[int],
    "FLOATS": Sequence[float],
    "STRINGS": Sequence[str],
    "TENSOR": Array,
}


@functools.lru_cache(maxsize=1024)
def schema_at(domain: str, name: str, opset: int) -> onnx.defs.OpSchema | None:
    """The operator's schema in that opset, if the installed onnx has one."""
    try:
        return onnx.defs.get_schema(name, max(0, min(opset, 2**31 - 1)), domain)
    except (onnx.defs.SchemaError, TypeError):  # TypeError: a name that is not UTF-8
        return None


def check_attribute_types(node: Node, signature: inspect.Signature) -> None:
    """Where the installed onnx does not know an attribute, its annotation says what it is."""
    known = _attribute_types(node.domain, node.op_type, node.opset)
    for name, value in node.attributes.items():
        parameter = signature.parameters.get(name)
        if not (expected := known.get(name) or (parameter and _annotated_type(parameter))):
            continue
        is_list = expected.endswith("S")
        kind, noun = _ATTRIBUTE_KINDS[expected.removesuffix("S")]
        fits = (
            type(value) is tuple and all(isinstance(item, kind) for item in value)
            if is_list
            else isinstance(value, kind)
        )
        if not fits:
            wanted = f"a list of {noun}s" if is_list else f"one {noun}"
            raise ModelError(f"{node}: the attribute {name!r} must be {wanted}")
        if name in known and name in _FLAG_NAMES and value not in (0, 1):
            raise ModelError(f"{node}: the attribute {name!r} is {value}; expected 0 or 1")


def check_input_kinds(node: Node, values: Sequence[Any]) -> None:
    """Refuse a sequence, an empty optional, text or numbers where the schema has none."""
    allowed = _input_kinds(node.domain, node.op_type, node.opset)
    for position, (name, value) in enumerate(zip(node.inputs, values, strict=True)):
        if name and allowed and _kind_of(value) not in allowed[min(position, len(allowed) - 1)]:
            raise ModelError(f"its input {name!r} cannot be {_kind_of(value)}")


def _annotated_type(parameter: inspect.Parameter) -> str | None:
    written = parameter.annotation
    return next(
        (name for name, kind in _ANNOTATIONS.items() if written in (kind, kind | None)), None
    )


def _nearest_schema(domain: str, name: str, opset: int) -> onnx.defs.OpSchema | None:
    """An operator that is used before its first opset takes its first version."""
    opsets = (opset, *range(1, onnx.defs.onnx_opset_version() + 1))
    return next(filter(None, (schema_at(domain, name, version) for version in opsets)), None)


@functools.lru_cache(maxsize=1024)
def _attribute_types(domain: str, name: str, opset: int) -> dict[str, str]:
    schema = _nearest_schema(domain, name, opset)
    attributes: dict[str, Any] = schema.attributes if schema else {}
    return {key: attribute.type.name for key, attribute in attributes.items()}


@functools.lru_cache(maxsize=1024)
def _input_kinds(domain: str, name: str, opset: int) -> list[set[str]]:
    schema = _nearest_schema(domain, name, opset)
    return [{k for t in i.types for k in _kinds_in(t)} for i in schema.inputs] if schema else []


def _kinds_in(type_text: str) -> list[str]:
    kinds = ["an empty optional"] if type_text.startswith("optional") else []
    if type_text.startswith("map("):
        return ["a map"]
    if "seq(" in type_text:
        return [*kinds, "a sequence"]
    return [*kinds, "a tensor of strings" if "string" in type_text else "a tensor of numbers"]


def _kind_of(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return "a tensor of strings" if value.dtype == STRING else "a tensor of numbers"
    if isinstance(value, dict):
        return "a map"
    return "an empty optional" if value is None else "a sequence"
