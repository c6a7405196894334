"""Read and write models in ONNX's binary and text formats, with their external data."""

import contextlib
import functools
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format

from onnx_plaidml.errors import InputError, ModelError
from onnx_plaidml.graph import Graph
from onnx_plaidml.graph.conversion import convert
from onnx_plaidml.graph.loading import read
from onnx_plaidml.graph.tensors import TensorReader
from onnx_plaidml.toolbox import protos

FORMATS = {
    **dict.fromkeys((".onnx", ".pb"), "protobuf"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".onnxtxt", ".onnxtext", ".txt"), "onnxtxt"),
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), "textproto"),
}
_MOST_INLINE_BYTES = {
    "protobuf": 1_900_000_000,
    "json": 2**26,
    "onnxtxt": 2**22,
    "textproto": 2**22,
}
_SMALLEST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64
_SYNTAX_ERRORS = (json_format.Error, text_format.Error, onnx.parser.ParseError, ValueError)


@dataclass(frozen=True)
class ModelFile:
    path: Path
    proto: onnx.ModelProto
    """Its large external tensors are still on disk."""
    reader: TensorReader
    data_files: Sequence[Path]

    @classmethod
    def open(cls, path: Path) -> "ModelFile":
        form = format_of(path)
        proto, _ = read(path if form == "protobuf" else _parse(path, form))
        reader = TensorReader(path.parent, path.resolve().parent)
        external = [tensor for _, tensor in protos.tensors(proto) if protos.is_external(tensor)]
        entries = (entry for tensor in external for entry in tensor.external_data)
        locations = {entry.value for entry in entries if entry.key == "location"}
        for tensor in external:
            if protos.size_in_bytes(tensor) < _SMALLEST_EXTERNAL_BYTES:
                _load(tensor, reader)
        return cls(path, proto, reader, [path.parent / name for name in sorted(locations)])

    @functools.cached_property
    def graph(self) -> Graph:
        return convert(self.proto, self.reader)

    def with_weights(self) -> onnx.ModelProto:
        """The model, with its external tensors read into it."""
        for _, tensor in protos.tensors(self.proto):
            if protos.is_external(tensor):
                _load(tensor, self.reader)
        return self.proto

    def protect(self, target: Path) -> None:
        """Refuse to write to one of the model's own files."""
        for own in (self.path, *self.data_files):
            if target.exists() and own.exists() and target.samefile(own):
                raise InputError(f"{str(target)!r} is a file of the model itself; write to another")

    def write(self, model: onnx.ModelProto, target: Path) -> list[Path]:
        """Write `model`, which came from this file and is used up. Returns the files written.

        Weights go to TARGET.data if they were external, or are too large for the format.
        """
        form = format_of(target)
        stored = [tensor for _, tensor in protos.tensors(model)]
        was_external = bool(self.data_files) and form == format_of(self.path) == "protobuf"
        is_large = sum(map(protos.size_in_bytes, stored)) > _MOST_INLINE_BYTES[form]
        moved = []
        for tensor in stored:
            is_heavy = protos.size_in_bytes(tensor) >= _SMALLEST_EXTERNAL_BYTES
            if (was_external or is_large) and is_heavy and tensor.data_type != tensor.STRING:
                moved.append(tensor)
            elif protos.is_external(tensor):
                _load(tensor, self.reader)
        paths = [target, *([target.with_name(f"{target.name}.data")] if moved else [])]
        for path in paths:
            self.protect(path)
        with contextlib.ExitStack() as stack:
            drafts = [stack.enter_context(replacing(path)) for path in paths]
            if moved:
                self._move(moved, drafts[1])
            drafts[0].write_bytes(_serialised(model, form))
        return paths

    def _move(self, tensors: Sequence[onnx.TensorProto], path: Path) -> None:
        with path.open("wb") as file:
            for tensor in tensors:
                if protos.is_external(tensor):
                    data = self.reader.with_data(tensor).raw_data
                else:
                    data = tensor.raw_data
                    data = data or onnx.numpy_helper.from_array(self.reader.dense(tensor)).raw_data
                file.write(bytes(-file.tell() % _ALIGNMENT))
                place = {"location": path.name, "offset": file.tell(), "length": file.write(data)}
                clear_data(tensor)
                tensor.data_location = tensor.EXTERNAL
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))


def format_of(path: Path) -> str:
    return FORMATS.get(path.suffix.lower(), "protobuf")


def clear_data(tensor: onnx.TensorProto) -> None:
    for field in tensor.DESCRIPTOR.fields:
        if field.name.endswith("_data") or field.name == "data_location":
            tensor.ClearField(field.name)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file of the same name elsewhere, which takes the place of `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield Path(folder, path.name)
        Path(folder, path.name).replace(path)


def _load(tensor: onnx.TensorProto, reader: TensorReader) -> None:
    try:
        data = reader.with_data(tensor).raw_data
    except ModelError:
        raise
    except ValueError as error:
        raise ModelError(f"tensor {tensor.name!r} cannot be read: {error}") from error
    clear_data(tensor)
    tensor.raw_data = data


def _parse(path: Path, form: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # that ONNX text is experimental
            return onnx.load_model_from_string(path.read_bytes(), form)
    except OSError as error:
        raise ModelError(f"cannot read {str(path)!r}: {error.strerror}") from error
    except _SYNTAX_ERRORS as error:
        raise ModelError(f"{str(path)!r} is not a model in the {form} format: {error}") from error


def _serialised(model: onnx.ModelProto, form: str) -> bytes:
    if form == "json":
        return json_format.MessageToJson(model, preserving_proto_field_name=True).encode()
    if form != "onnxtxt":
        return onnx.serialization.registry.get(form).serialize_proto(model)
    # ONNX's printer leaves out what its syntax lacks, and older ones round numbers.
    try:
        text = onnx.printer.to_text(model)
        is_faithful = _contents(onnx.parser.parse_model(text)) == _contents(model)
    except (*_SYNTAX_ERRORS, RuntimeError):
        is_faithful = False
    if not is_faithful:
        raise ModelError("ONNX text cannot hold this model exactly; write .json or .textproto")
    return text.encode()


def _contents(model: onnx.ModelProto) -> list[object]:
    inline = (tensor for _, tensor in protos.tensors(model) if not protos.is_external(tensor))
    arrays = map(onnx.numpy_helper.to_array, inline)
    nodes = (node for graph in protos.graphs(model.graph) for node in graph.node)
    return [
        *(array.tolist() if array.dtype == object else array.tobytes() for array in arrays),
        *(repr((a.f, a.floats, a.s)) for node in nodes for a in node.attribute),
    ]
