"""What tuning has found: one JSON file for each device and driver."""

import contextlib
import dataclasses
import hashlib
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_plaidml import cache
from onnx_plaidml.compiler.choices import Choices

VERSION = 1
"""Raise this, and migrate older files, when the format or a parameter's meaning changes."""

_unsaved: dict[Path, bytes] = {}
"""The files that could not be written, which then serve this process alone."""


@dataclass
class Record:
    description: str
    choices: Choices = field(default_factory=dict)
    """Empty while nothing has beaten the default."""
    speedup: float = 1.0
    tried: list[str] = field(default_factory=list)
    """Digests of the candidates, so that a later search goes on where this one stopped."""
    is_finished: bool = False


class Store:
    def __init__(self, device: Mapping[str, Any]) -> None:
        """`device` holds everything that the best schedules depend on."""
        self._device = dict(device)

    @property
    def path(self) -> Path:
        """Outside the versioned caches, so that a later release still finds it."""
        return cache.root() / "tuning" / f"{digest(self._device)}.json"

    def read(self) -> dict[str, Record]:
        """A file that is missing, damaged or of another version counts as empty."""
        with contextlib.suppress(
            OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError
        ):
            stored = json.loads(_unsaved.get(self.path) or self.path.read_bytes())
            if stored["version"] == VERSION and stored["device"] == self._device:
                return {key: _record(**fields) for key, fields in stored["problems"].items()}
        return {}

    def write(self, key: str, record: Record) -> None:
        problems = {k: dataclasses.asdict(r) for k, r in (self.read() | {key: record}).items()}
        stored, path = {"version": VERSION, "device": self._device, "problems": problems}, self.path
        data = json.dumps(stored, indent=1).encode()
        try:
            _require_known_version(path)
            cache.replace(path, data)
            _unsaved.pop(path, None)
        except OSError as error:
            if path not in _unsaved:
                warnings.warn(f"tuning results cannot be saved: {error}", stacklevel=1)
            _unsaved[path] = data


def _require_known_version(path: Path) -> None:
    """A later release's results must not be lost."""
    try:
        version = json.loads(path.read_bytes())["version"]
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return
    if version != VERSION:
        raise OSError(f"{str(path)!r} is of version {version!r}, which this release does not know")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _record(description: Any, choices: Any, speedup: Any, tried: Any, is_finished: Any) -> Record:
    checked = {name: dict(fields.items()) for name, fields in choices.items()}
    return Record(str(description), checked, float(speedup), [*map(str, tried)], bool(is_finished))
