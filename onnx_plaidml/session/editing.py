"""The changes that session options make to a model, and the file that they may ask for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from onnx_plaidml.dtypes import Array
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import ModelSource
from onnx_plaidml.graph.loading import Opened
from onnx_plaidml.graph.scopes import text
from onnx_plaidml.session.options import SessionOptions
from onnx_plaidml.toolbox import folding, protos
from onnx_plaidml.toolbox.files import ModelFile


def apply(options: Any, model: onnx.ModelProto) -> None:
    """Names that the model lacks are no error, since sessions may share their options."""
    if not isinstance(options, SessionOptions):
        return
    _fix_sizes(model.graph, options._by_name, options._by_denotation)
    for graph in protos.graphs(model.graph):
        for tensor in graph.initializer:
            if (array := options._initializers.get(text(tensor.name))) is not None:
                _replace(tensor, array)
    for _, tensor in protos.tensors(model):
        if protos.is_external(tensor):
            _fill_from(tensor, options._files)


def save_optimised(model: Opened, source: ModelSource, target: Path) -> None:
    """As standard ONNX, with its constants folded. The model's own file is good enough as it is."""
    path = Path(source) if isinstance(source, str | os.PathLike) else Path(os.devnull)
    if target.exists() and path.exists() and target.samefile(path):
        return
    proto = protos.with_graph(model.model, model.model.graph)
    file = ModelFile.of(path, proto, model.reader)
    folding.optimize(file.proto, file.reader)
    file.write(file.proto, target)


def _fix_sizes(
    graph: onnx.GraphProto, by_name: Mapping[str, int], by_denotation: Mapping[str, int]
) -> None:
    for info in (*graph.input, *graph.output):
        for axis in info.type.tensor_type.shape.dim:
            size = by_name.get(axis.dim_param, by_denotation.get(axis.denotation.lower()))
            if size is None:
                continue
            if size < 0 or (axis.HasField("dim_value") and axis.dim_value not in (size, -1)):
                raise InputError(f"an axis of {info.name!r} cannot be overridden with {size}")
            axis.dim_value = size


def _replace(tensor: onnx.TensorProto, array: Array) -> None:
    new = onnx.numpy_helper.from_array(array, tensor.name)
    if (new.data_type, new.dims) != (tensor.data_type, tensor.dims):
        own = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name
        raise InputError(
            f"the initializer {tensor.name!r} is {own}{list(tensor.dims)} in the model, "
            f"but {array.dtype.name}{list(array.shape)} in the options"
        )
    tensor.CopyFrom(new)


def _fill_from(tensor: onnx.TensorProto, files: Mapping[str, memoryview]) -> None:
    place = onnx.external_data_helper.ExternalDataInfo(tensor)
    if (
        contents := files.get(place.location, files.get(place.location.removeprefix("./")))
    ) is None:
        return
    tensor.raw_data = bytes(contents[place.offset or 0 :][: protos.size_in_bytes(tensor)])
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
