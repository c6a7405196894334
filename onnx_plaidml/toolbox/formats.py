"""ONNX's binary and text formats."""

import codecs
import warnings
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from onnx_plaidml.errors import ModelError
from onnx_plaidml.toolbox import protos

FORMATS = {
    **dict.fromkeys((".onnx", ".pb"), "protobuf"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".onnxtxt", ".onnxtext", ".txt"), "onnxtxt"),
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), "textproto"),
}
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


def read_text_model(path: Path) -> onnx.ModelProto:
    form = format_of(path)
    try:
        text = _decoded(path.read_bytes())
        if not text.strip():
            raise ValueError("it is empty")
        with warnings.catch_warnings(action="ignore"):  # that ONNX text is experimental
            return onnx.load_model_from_string(text, form)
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


def serialised(model: onnx.ModelProto, form: str) -> bytes:
    if form == "json":
        return json_format.MessageToJson(model, preserving_proto_field_name=True).encode()
    if form != "onnxtxt":
        return onnx.serialization.registry.get(form).serialize_proto(model)
    # ONNX's printer leaves out what its syntax lacks, and older ones round numbers.
    try:
        text = onnx.printer.to_text(model)
        is_faithful = _contents(onnx.parser.parse_model(text)) == _contents(model)
    except (*_SYNTAX_ERRORS, onnx.shape_inference.InferenceError):
        is_faithful = False
    if not is_faithful:
        raise ModelError("ONNX text cannot hold this model exactly; write .json or .textproto")
    return text.encode()


def _contents(model: onnx.ModelProto) -> list[object]:
    inline = (tensor for _, tensor in protos.tensors(model) if not protos.is_external(tensor))
    arrays = map(onnx.numpy_helper.to_array, inline)
    nodes = protos.all_nodes(model.graph.node)
    return [
        *(array.tolist() if array.dtype == object else array.tobytes() for array in arrays),
        *(repr((a.f, a.floats, a.s)) for node in nodes for a in node.attribute),
    ]
