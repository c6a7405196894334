"""ONNX's binary and text formats."""

import codecs
import functools
import itertools
import re
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph import dtype_of
from onnx_plaidml.toolbox import protos

FORMATS = {
    **dict.fromkeys((".onnx", ".pb"), "protobuf"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".onnxtxt", ".onnxtext", ".txt"), "onnxtxt"),
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), "textproto"),
}
_MOST_OPEN_BRACKETS = 300  # more than protobuf reads; older ONNX parsers overflow their stack
_BRACKETS = {"(": 1, "{": 1, ")": -1, "}": -1}
_BRACKET_STRING_OR_COMMENT = re.compile(r'[(){}]|"(?:[^"\\]|\\.)*+"?|#[^\n]*', re.DOTALL)
_SYNTAX_ERRORS = (
    json_format.Error,
    text_format.Error,
    onnx.parser.ParseError,
    DecodeError,
    IndexError,  # ONNX's parser, for a number out of range
    RuntimeError,
    TypeError,
    ValueError,
)


def format_of(path: Path) -> str:
    return FORMATS.get(path.suffix.lower(), "protobuf")


def model_source(path: Path) -> Path | onnx.ModelProto:
    """What the loader takes: a binary file as it is, and a text file's model."""
    form = format_of(path)
    if form == "protobuf":
        return path
    try:
        text = _decoded(path.read_bytes())
        if not text.strip():
            raise ValueError("it is empty")
        return _parsed(text) if form == "onnxtxt" else onnx.load_model_from_string(text, form)
    except OSError as error:
        raise ModelError(f"cannot read {str(path)!r}: {error.strerror}") from error
    except _SYNTAX_ERRORS as error:
        reason = next(iter(error.args), None)
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else str(error)
        raise ModelError(
            f"{str(path)!r} is not a model in the {form} format: {' '.join(reason.split())}"
        ) from error


def _decoded(data: bytes) -> str:
    """PowerShell and Notepad save UTF-16, or UTF-8 with a mark."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig")
    return text if "\n" in text else text.replace("\r", "\n")


def _parsed(text: str) -> onnx.ModelProto:
    steps = (_BRACKETS.get(token, 0) for token in _BRACKET_STRING_OR_COMMENT.findall(text))
    if max(itertools.accumulate(steps), default=0) > _MOST_OPEN_BRACKETS:
        raise ValueError("it is nested too deeply")
    return onnx.parser.parse_model(text)


def serialised(model: onnx.ModelProto, form: str) -> bytes:
    if form == "json":
        return json_format.MessageToJson(model, preserving_proto_field_name=True).encode()
    if form != "onnxtxt":
        return onnx.serialization.registry.get(form).serialize_proto(model)
    # ONNX's printer leaves out what its syntax lacks, and older ones round numbers.
    try:
        text = onnx.printer.to_text(model)
        is_faithful = _contents(_parsed(text)) == _contents(model)
    except (*_SYNTAX_ERRORS, onnx.shape_inference.InferenceError):
        is_faithful = False
    if not is_faithful:
        raise ModelError("ONNX text cannot hold this model exactly; write .json or .textproto")
    return text.encode()


@functools.cache
def holds_exactly(form: str, element_type: int) -> bool:
    """Older releases of ONNX's printer round floats, and leave out the values of some types."""
    if form != "onnxtxt":
        return True
    sample = np.array([4 / 3]).astype(dtype_of(element_type))
    graph = onnx.GraphProto(name="g", initializer=[onnx.numpy_helper.from_array(sample, "w")])
    try:
        serialised(onnx.ModelProto(graph=graph, ir_version=onnx.IR_VERSION), form)
    except ModelError:
        return False
    return True


def _contents(model: onnx.ModelProto) -> list[object]:
    inline = (tensor for _, tensor in protos.tensors(model) if not protos.is_external(tensor))
    arrays = map(onnx.numpy_helper.to_array, inline)
    nodes = list(protos.all_nodes(model.graph.node))
    graphs = list(protos.graphs(model.graph))
    return [
        *(array.tolist() if array.dtype == object else array.tobytes() for array in arrays),
        *(repr((a.name, a.f, a.floats, a.s)) for node in nodes for a in node.attribute),
        *((n.domain, n.op_type, [*filter(None, (*n.input, *n.output))]) for n in nodes),
        *(each.name for graph in graphs for each in (*graph.input, *graph.output)),
    ]
