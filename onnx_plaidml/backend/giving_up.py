"""The inputs of a run that the caller gives up."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_plaidml.engines.device_tensor import DeviceTensor, GivenUp, HeldArray
from onnx_plaidml.errors import InputError
from onnx_plaidml.locks import new_lock

_handing_over = new_lock()


def take_over(feeds: dict[str, Any], names: frozenset[str]) -> None:
    """Replace the named feeds by tensors that only this run has. Arrays stay the caller's."""
    if missing := names - feeds.keys():
        raise InputError(f"give_up names {min(missing)!r}, but the run is fed no such input")
    first: dict[int, str] = {}
    for name, value in feeds.items():
        if isinstance(value, DeviceTensor):
            other = first.setdefault(id(value), name)
            if other is not name and (name in names or other in names):
                raise InputError(f"inputs {other!r} and {name!r} are one tensor, which is given up")
    with _handing_over:
        require_present(feeds)
        for name in names:
            value = feeds[name]
            if isinstance(value, DeviceTensor):
                feeds[name] = value.hand_over()
            elif isinstance(value, np.ndarray):
                feeds[name] = HeldArray(value.copy())


def require_present(feeds: Mapping[str, Any]) -> None:
    if GivenUp in map(type, feeds.values()):
        name = next(name for name, value in feeds.items() if type(value) is GivenUp)
        raise InputError(f"input {name!r}: {GivenUp.COMPLAINT}")
