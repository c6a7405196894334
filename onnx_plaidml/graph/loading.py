"""Read a model from a proto, a path or bytes."""

import codecs
import contextlib
import os
import re
import stat
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from onnx_plaidml.errors import Error, ModelError
from onnx_plaidml.graph.conversion import convert
from onnx_plaidml.graph.model import Graph
from onnx_plaidml.graph.tensors import TensorReader

PathLike: TypeAlias = str | os.PathLike[str]
ModelSource: TypeAlias = onnx.ModelProto | PathLike | bytes | bytearray | memoryview

_MOST_BYTES = 2**31 - 1
_TELLING_BYTES = 512
_IMPOSTORS = {
    rb'.{4}\0{4}\{"': "weights in the safetensors format; export their model to ONNX",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"\s*(<\s*ir_version|ir_version:)": "a model as text; convert it to the binary format",
    rb"\s*<": "a web page; download the raw file",
    rb'\s*\{\s*"': "JSON, such as a server's error message or a model's configuration",
    rb"PK\x03\x04": "a ZIP archive, such as a PyTorch checkpoint; export it to ONNX",
    rb"\x80[\x02-\x05]": "a pickle, such as a PyTorch checkpoint; export it to ONNX",
    rb"GGUF": "a GGUF file",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; export it to ONNX",
    rb".{4}TFL3": "a TensorFlow Lite model; convert it to ONNX",
    rb".{4}ORTM": "in onnxruntime's own format; use the .onnx file that it was made from",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x1f\x8b": "a gzip archive; unpack it",
    rb".{257}ustar": "a tar archive; unpack it",
    rb"\0{64}": "starts with zeros, as an unfinished download does",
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
    what = repr(str(path))
    try:
        data = _contents(path, what)
    except Error:
        raise
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {what}: {getattr(error, 'strerror', error)}") from error
    return _parse(data, what), TensorReader(folder or path.parent, path.resolve().parent)


def _contents(path: Path, what: str) -> bytes:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ModelError(f"{what} is a folder; give the path of the .onnx file")
    if not stat.S_ISREG(status.st_mode):  # reading it might never end
        raise ModelError(f"{what} is a pipe or a device; give a regular file, or the model's bytes")
    with path.open("rb") as file:
        if status.st_size > _MOST_BYTES:
            problem = "is over 2 GiB, which no ONNX file can be; save its weights as external data"
            raise _refusal(file.read(_TELLING_BYTES), what, problem)
        return file.read()


def _parse(data: bytes, what: str) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{what} is empty")
    with contextlib.suppress(DecodeError):
        model = onnx.ModelProto.FromString(data)
        if model.HasField("graph"):
            return model
    raise _refusal(data[:_TELLING_BYTES], what, "is not an ONNX model, or is truncated")


def _refusal(start: bytes, what: str, otherwise: str) -> ModelError:
    for pattern, description in _IMPOSTORS.items():
        if re.match(pattern, start.removeprefix(codecs.BOM_UTF8), re.DOTALL):
            return ModelError(f"{what} is not an ONNX model but {description}")
    return ModelError(f"{what} {otherwise}")
