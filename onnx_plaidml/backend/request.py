"""What a caller asked to run on, which another process can ask for again."""

import logging
from dataclasses import dataclass, field

from onnx_plaidml.engines import choice
from onnx_plaidml.engines.protocol import Configurable, Engine, Settings
from onnx_plaidml.limits import Limits, current

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    device: str | None = None
    engine: str | None = None
    settings: Settings = field(default_factory=Settings)
    limits: Limits = field(default_factory=current)
    check_dimensions: bool = True
    specialise: bool = True

    def open(self) -> Engine:
        chosen = choice.open_engine(self.device, self.engine)
        found = chosen.device
        _log.info("Using %s (%s) on the %s engine", found.id, found.description, found.engine)
        return chosen.configured(self.settings) if isinstance(chosen, Configurable) else chosen
