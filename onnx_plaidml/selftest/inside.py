"""What runs in the separate process."""

import os
import time
import warnings
from typing import Protocol, runtime_checkable

from onnx_plaidml import backend, dtypes
from onnx_plaidml.engines import choice, isolated
from onnx_plaidml.engines.mismatch import mismatch
from onnx_plaidml.engines.protocol import Candidate, Engine, HasFastPaths
from onnx_plaidml.errors import DeviceNotFoundError, FallbackWarning
from onnx_plaidml.selftest.sample import Sample
from onnx_plaidml.selftest.samples import SAMPLES


@runtime_checkable
class _Probed(Protocol):
    """A device behind someone else's driver."""

    def facts(self) -> dict[str, str]: ...

    def trust(self) -> None: ...


def finder(words: str | None, engine: str | None) -> isolated.Check:
    def facts(_: str) -> dict[str, str]:
        candidate = _meant(words or os.environ.get("ONNX_PLAIDML_DEVICE", "").strip(), engine)
        device, problem = candidate.device, candidate.problem()
        paths = (
            candidate.fast_paths() if isinstance(candidate, HasFastPaths) and not problem else {}
        )
        return {
            "device": device.id,
            "engine": device.engine,
            "hardware": f"{device.kind}, {device.description}",
            **(candidate.facts() if isinstance(candidate, _Probed) else {}),
            **{name: f"off: {fault}" if fault else "on" for name, fault in paths.items()},
            "status": f"skipped: {problem}" if problem else "usable",
        }

    return facts


def checker(device_id: str, engine: str) -> isolated.Check:
    candidate = _listed(device_id, engine)
    if isinstance(candidate, _Probed):
        candidate.trust()
    opened = candidate.open()

    def check(name: str) -> tuple[str, str, float]:
        start = time.monotonic()
        return *_verdict(SAMPLES[name], opened), time.monotonic() - start

    return check


def _meant(words: str, engine: str | None) -> Candidate:
    """Unlike a run, this takes a skipped device where no usable one fits, and never falls back."""
    kind = {"CUDA": "GPU"}.get(words.upper(), words.upper())
    try:
        device = choice.open_engine(words or None, engine).device
        if kind != "GPU" or device.kind == "GPU":
            return _listed(device.id, device.engine)
    except DeviceNotFoundError:
        pass
    return _listed(kind if kind in ("CPU", "GPU") else words, engine)


def _listed(id_or_kind: str, engine: str | None) -> Candidate:
    """The first of all, if the text is empty."""
    for candidate in choice.candidates(engine):
        if not id_or_kind or id_or_kind in (candidate.device.id, candidate.device.kind):
            return candidate
    raise DeviceNotFoundError(f"there is no device {id_or_kind!r}; see `onnx-plaidml devices`")


def _verdict(sample: Sample, engine: Engine) -> tuple[str, str]:
    if sample.needs is not None and not engine.supports(sample.needs):
        return "skip", f"the device has no {dtypes.name_of(sample.needs)}"
    model, device = sample.model(), engine.device
    reference = backend.prepare(model, "numpy")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FallbackWarning)
        subject = backend.prepare(model, device.id, engine=device.engine)
        for feeds in sample.feeds():
            pairs = zip(subject.run(feeds), reference.run(feeds), strict=True)
            for output, (got, want) in zip(model.graph.output, pairs, strict=True):
                if wrong := mismatch(got, want, sample.share):
                    return "fail", f"'{output.name}' {wrong}"
    return "pass", "; ".join(dict.fromkeys(str(warning.message) for warning in caught))
