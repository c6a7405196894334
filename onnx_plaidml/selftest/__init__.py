"""Compare a device with the numpy engine on a sample of small models.

The calling process never loads a driver, so it outlives one that crashes or hangs.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx_plaidml.engines import isolated
from onnx_plaidml.errors import DeviceError
from onnx_plaidml.selftest import inside
from onnx_plaidml.selftest.samples import SAMPLES

__all__ = ["SAMPLES", "Result", "device_facts", "results"]

_SECONDS_TO_FIND = 600  # finding a device probes drivers, which have time limits of their own
_MOST_HANGS = 2


@dataclass(frozen=True)
class Result:
    name: str
    status: str
    """'pass', 'fail' or 'skip'."""
    detail: str = ""
    seconds: float = 0


def device_facts(device: str | None, engine: str | None) -> dict[str, str]:
    """About the device that these words mean, even if the probe refuses it."""
    [outcome] = isolated.outcomes(inside.finder, [device, engine], ["facts"], _SECONDS_TO_FIND)
    if outcome.failure:
        raise DeviceError(f"the search for the device {outcome.failure}")
    return dict(outcome.found)


def results(device_id: str, engine: str, names: Sequence[str], seconds: float) -> Iterator[Result]:
    """One for each name. A sample may take `seconds`."""
    waiting, hangs, start = list(names), 0, time.monotonic()
    outcomes = isolated.outcomes(inside.checker, [device_id, engine], names, seconds)
    try:
        with contextlib.closing(outcomes):
            for name, found, failure in outcomes:
                waiting.remove(name)
                taken = time.monotonic() - start
                yield Result(name, "fail", failure, taken) if failure else Result(name, *found)
                hangs += bool(failure) and taken >= seconds
                if hangs == _MOST_HANGS:
                    break
                start = time.monotonic()
    except DeviceError as error:
        yield Result(waiting.pop(0), "fail", str(error))
    yield from (Result(name, "skip", "the driver has stopped answering") for name in waiting)
