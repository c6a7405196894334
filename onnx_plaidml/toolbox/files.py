"""Read and write models in ONNX's binary and text formats, with their external data."""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import onnx

from onnx_plaidml.drafts import replacing
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import Graph
from onnx_plaidml.graph.conversion import convert
from onnx_plaidml.graph.loading import read
from onnx_plaidml.graph.tensors import TensorReader
from onnx_plaidml.toolbox import protos
from onnx_plaidml.toolbox.formats import format_of, holds_exactly, model_source, serialised

_MOST_INLINE_BYTES = {
    "protobuf": 1_900_000_000,
    "json": 2**26,
    "onnxtxt": 2**22,
    "textproto": 2**22,
}
_SMALLEST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64


@dataclass(frozen=True)
class ModelFile:
    path: Path
    proto: onnx.ModelProto
    """Its large external tensors are still on disk."""
    reader: TensorReader
    data_files: Sequence[Path]

    @classmethod
    def open(cls, path: Path) -> "ModelFile":
        proto, _ = read(model_source(path))
        if protos.escape_bad_text(proto):
            warnings.warn(
                "bytes in the model's names or notes are not UTF-8, and are read as escapes",
                stacklevel=1,
            )
        return cls.of(path, proto, TensorReader(path.parent, path.resolve().parent))

    @classmethod
    def of(cls, path: Path, proto: onnx.ModelProto, reader: TensorReader) -> "ModelFile":
        external = [tensor for _, tensor in protos.tensors(proto) if protos.is_external(tensor)]
        entries = (entry for tensor in external for entry in tensor.external_data)
        locations = {entry.value for entry in entries if entry.key == "location"}
        for tensor in external:
            if protos.size_in_bytes(tensor) < _SMALLEST_EXTERNAL_BYTES:
                _load(tensor, reader)
        folder = reader.folder or path.parent
        data_files = [folder.joinpath(*PureWindowsPath(name).parts) for name in locations]
        return cls(path, proto, reader, data_files)

    @functools.cached_property
    def graph(self) -> Graph:
        return convert(self.proto, self.reader)

    @property
    def paths(self) -> list[Path]:
        return [self.path, *self.data_files]

    def with_weights(self) -> onnx.ModelProto:
        """The model, with its external tensors read into it."""
        for _, tensor in protos.tensors(self.proto):
            if protos.is_external(tensor):
                _load(tensor, self.reader)
        return self.proto

    def protect(self, target: Path) -> None:
        """Refuse to write to one of the model's own files."""
        protect(target, self.paths, "a file of the model itself")

    def write(self, model: onnx.ModelProto, target: Path) -> list[Path]:
        """Write `model`, which came from this file and is used up. Returns the files written.

        Weights go to TARGET.data if they were external, or the format cannot hold them.
        """
        form = format_of(target)
        stored = [tensor for _, tensor in protos.tensors(model)]
        was_external = bool(self.data_files) and form == format_of(self.path) == "protobuf"
        is_large = sum(map(protos.size_in_bytes, stored)) > _MOST_INLINE_BYTES[form]
        moved = []
        for tensor in stored:
            is_heavy = protos.size_in_bytes(tensor) >= _SMALLEST_EXTERNAL_BYTES
            if tensor.data_type != tensor.STRING and (
                ((was_external or is_large) and is_heavy)
                or not holds_exactly(form, tensor.data_type)
            ):
                moved.append(tensor)
            elif protos.is_external(tensor):
                _load(tensor, self.reader)
        paths = [target, *([target.with_name(f"{target.name}.data")] if moved else [])]
        for path in paths:
            self.protect(path)
        with contextlib.ExitStack() as stack:
            if moved:
                self._move(moved, stack.enter_context(replacing(paths[1])), paths[1].name)
            stack.enter_context(replacing(target)).write_bytes(serialised(model, form))
        return paths

    def _move(self, tensors: Sequence[onnx.TensorProto], draft: Path, location: str) -> None:
        with draft.open("wb") as file:
            for tensor in tensors:
                if protos.is_external(tensor):
                    data = self.reader.with_data(tensor).raw_data
                else:
                    data = tensor.raw_data
                    data = data or onnx.numpy_helper.from_array(self.reader.dense(tensor)).raw_data
                file.write(bytes(-file.tell() % _ALIGNMENT))
                place = {"location": location, "offset": file.tell(), "length": file.write(data)}
                protos.clear_data(tensor)
                tensor.data_location = tensor.EXTERNAL
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))


def protect(target: Path, sources: Iterable[Path], role: str) -> None:
    """Refuse to write to a file that the command reads."""
    if any(_are_one_file(target, source) for source in sources):
        raise InputError(f"{str(target)!r} is {role}; write to another")


def _are_one_file(a: Path, b: Path) -> bool:
    try:
        return a.samefile(b)
    except (OSError, ValueError):
        return False


def _load(tensor: onnx.TensorProto, reader: TensorReader) -> None:
    data = reader.with_data(tensor).raw_data
    protos.clear_data(tensor)
    tensor.raw_data = data
