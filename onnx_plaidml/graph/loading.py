"""Read a model from a proto, a path or bytes."""

import codecs
import contextlib
import dataclasses
import io
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

import onnx
from google.protobuf.message import DecodeError

from onnx_plaidml import blobs
from onnx_plaidml.errors import Error, ModelError
from onnx_plaidml.graph.conversion import convert
from onnx_plaidml.graph.file_parts import SharedFile
from onnx_plaidml.graph.model import Graph
from onnx_plaidml.graph.tensors import TensorReader
from onnx_plaidml.graph.wire import Outline

PathLike: TypeAlias = str | os.PathLike[str]
ModelSource: TypeAlias = onnx.ModelProto | PathLike | bytes | bytearray | memoryview

_MOST_BYTES = 2**31 - 1
_TELLING_BYTES = 512
_IMPOSTORS = {
    rb'.{4}\0{4}\{"': "weights in the safetensors format; export their model to ONNX",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"\s*(<\s*ir_version|ir_version:)": "a model as text; convert it to the binary format",
    rb"\s*<": "a web page; download the raw file",
    rb'\s*\{\s*"(ir_version|irVersion)"': "a model as JSON; `onnx-plaidml convert` makes it binary",
    rb'\s*\{\s*"': "JSON, such as a server's error message or a model's configuration",
    rb"PK\x03\x04.{26}[^\0]*?data\.pkl": (
        "a ZIP archive, such as a PyTorch checkpoint; export it to ONNX"
    ),
    rb"PK\x03\x04": "a ZIP archive; unpack it",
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


class Opened(NamedTuple):
    """A model whose large tensors may still be in its file, and a reader for them."""

    model: onnx.ModelProto
    reader: TensorReader


def load(source: ModelSource | Opened, external_data_dir: PathLike | None = None) -> Graph:
    if isinstance(source, Opened):
        return convert(*source)
    with opened(source, external_data_dir) as model:
        return convert(*model)


def read(
    source: ModelSource, external_data_dir: PathLike | None = None
) -> tuple[onnx.ModelProto, TensorReader]:
    """The model as it is stored, and a reader for its tensors."""
    with opened(source, external_data_dir, to_run=False) as model:
        return model


@contextlib.contextmanager
def opened(
    source: ModelSource, external_data_dir: PathLike | None = None, to_run: bool = True
) -> Iterator[Opened]:
    """The reader works until the block ends."""
    folder = None if external_data_dir is None else Path(external_data_dir)
    reader = TensorReader(folder, keeps=to_run)
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise ModelError("the model holds no graph")
        yield Opened(source, reader)
    elif isinstance(source, bytes | bytearray | memoryview):
        yield _parsed(io.BytesIO(source), "the data", reader)
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        what = repr(str(path))
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(_regular(path, what).open("rb"))
                reader = TensorReader(folder or path.parent, path.resolve().parent, to_run)
                model = _parsed(file, what, reader)
            except Error:
                raise
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", error)
                raise ModelError(f"cannot read {what}: {reason}") from error
            yield model
    else:
        raise ModelError(f"a model is a ModelProto, a path or bytes, not {type(source).__name__}")


def _regular(path: Path, what: str) -> Path:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ModelError(f"{what} is a folder; give the path of the .onnx file")
    if not stat.S_ISREG(mode):  # reading it might never end
        raise ModelError(f"{what} is a pipe or a device; give a regular file, or the model's bytes")
    return path


def _parsed(file: IO[bytes], what: str, reader: TensorReader) -> Opened:
    start = file.read(_TELLING_BYTES)
    if not start:
        raise ModelError(f"{what} is empty")
    if (size := file.seek(0, io.SEEK_END)) > _MOST_BYTES:
        problem = "is over 2 GiB, which no ONNX file can be; save its weights as external data"
        raise _refusal(start, what, problem)
    file.seek(0)
    if reader.keeps and size >= blobs.SMALLEST:
        outline = Outline(file, size)
        data = outline.data
        reader = dataclasses.replace(reader, outlined=(outline, SharedFile(file)))
    else:
        data = file.read()
    with contextlib.suppress(DecodeError):
        model = onnx.ModelProto.FromString(data)
        if model.HasField("graph"):
            return Opened(model, reader)
    raise _refusal(start, what, "is not an ONNX model, or is truncated")


def _refusal(start: bytes, what: str, otherwise: str) -> ModelError:
    for pattern, description in _IMPOSTORS.items():
        if re.match(pattern, start.removeprefix(codecs.BOM_UTF8), re.DOTALL):
            return ModelError(f"{what} is not an ONNX model but {description}")
    return ModelError(f"{what} {otherwise}")
