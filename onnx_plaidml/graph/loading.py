"""Read a model from a proto, a path or bytes."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph.conversion import convert
from onnx_plaidml.graph.model import Graph
from onnx_plaidml.graph.tensors import TensorReader

PathLike: TypeAlias = str | os.PathLike[str]
ModelSource: TypeAlias = onnx.ModelProto | PathLike | bytes | bytearray | memoryview

_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"<": "a web page; download the raw file",
    b"PK\x03\x04": "a ZIP archive, such as a PyTorch checkpoint; export it to ONNX",
    b"\x80": "a pickle, such as a PyTorch checkpoint; export it to ONNX",
    b"\x1f\x8b": "a gzip archive; unpack it",
}


def load(source: ModelSource, external_data_dir: PathLike | None = None) -> Graph:
    return convert(*read(source, external_data_dir))


def read(
    source: ModelSource, external_data_dir: PathLike | None = None
) -> tuple[onnx.ModelProto, TensorReader]:
    """The model as it is stored, and a reader for its tensors."""
    folder = None if external_data_dir is None else Path(external_data_dir)
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise ModelError("the model holds no graph")
        return source, TensorReader(folder)
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source), "the data"), TensorReader(folder)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model is a ModelProto, a path or bytes, not {type(source).__name__}")
    path = Path(source)
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ModelError(f"cannot read {str(path)!r}: {reason}") from error
    return _parse(data, repr(str(path))), TensorReader(folder or path.parent, path.resolve().parent)


def _parse(data: bytes, what: str) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{what} is empty")
    try:
        model = onnx.ModelProto.FromString(data)
        if model.HasField("graph"):
            return model
    except DecodeError:
        pass
    start = data[:256].removeprefix(b"\xef\xbb\xbf").lstrip()
    for prefix, description in _IMPOSTORS.items():
        if start.startswith(prefix):
            raise ModelError(f"{what} is not an ONNX model but {description}")
    raise ModelError(f"{what} is not an ONNX model, or is truncated")
