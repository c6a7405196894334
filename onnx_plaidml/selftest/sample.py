"""A small model with seeded inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from onnx_plaidml import dtypes
from onnx_plaidml.dtypes import Array, DType

_HEADER = '<ir_version: 10, opset_import: ["" : 21]> sample '


@dataclass(frozen=True)
class Sample:
    text: str
    """An ONNX graph. The inputs whose names start with `w` become constants."""
    share: float = 0
    """The error allowed, as a share of an output's largest value."""
    values: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The first cells of some inputs. The rest are normal floats, or integers from -9 to 9."""
    sizes: Sequence[Mapping[str, int]] = ({},)
    """The named dimensions of each run."""
    needs: DType | None = None

    def model(self) -> onnx.ModelProto:
        model = onnx.parser.parse_model(_HEADER + self.text)
        for info in list(model.graph.input):
            if info.name.startswith("w"):
                model.graph.input.remove(info)
                weights = onnx.numpy_helper.from_array(self._array(info, {}), info.name)
                model.graph.initializer.append(weights)
        return model

    def feeds(self) -> Iterator[dict[str, Array]]:
        inputs = self.model().graph.input
        return ({info.name: self._array(info, sizes) for info in inputs} for sizes in self.sizes)

    def _array(self, info: onnx.ValueInfoProto, sizes: Mapping[str, int]) -> Array:
        kind = info.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [axis.dim_value or sizes[axis.dim_param] for axis in kind.shape.dim]
        # A copy of an input has the same name with a suffix.
        random = np.random.default_rng([*info.name.removesuffix("_again").encode(), *shape])
        cells = (
            random.normal(size=shape) if dtypes.is_float(dtype) else random.integers(-9, 10, shape)
        )
        array, first = np.asarray(cells).astype(dtype), self.values.get(info.name, ())
        array.flat[: len(first)] = np.array(first, dtype)
        return array
