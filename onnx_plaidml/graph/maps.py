"""The values of ONNX's map types."""

from collections.abc import Iterable
from typing import Any

from onnx_plaidml.dtypes import DType

BY_NUMBER, BY_TEXT = "map(int64)", "map(string)"
"""Among the `containers` of a ValueInfo."""


class Map(dict[Any, Any]):
    """Python's numbers or strings, and the type that they have in the model."""

    def __init__(self, items: Iterable[tuple[Any, Any]], dtype: DType) -> None:
        super().__init__(items)
        self.dtype = dtype
