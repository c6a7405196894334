"""The engine for this processor."""

from typing import Any, Self

from onnx_plaidml.compiler.target import Target
from onnx_plaidml.engines.native import machine
from onnx_plaidml.engines.native.driver import NativeDriver
from onnx_plaidml.engines.native.printer import LLVMPrinter
from onnx_plaidml.engines.native.processor import Processor
from onnx_plaidml.engines.protocol import Device, Settings
from onnx_plaidml.engines.runtime.engine import GeneratingEngine


class NativeEngine(GeneratingEngine):
    def __init__(self, device: Device, processor: Processor) -> None:
        """This machine must have all of the processor's features."""
        driver = NativeDriver(processor, machine.usable_cores())
        super().__init__(device, driver, processor.target)
        self._processor = processor

    def printer(self, target: Target) -> LLVMPrinter:
        return LLVMPrinter(self._processor)

    def identity(self) -> dict[str, Any]:
        parts = super().identity()
        return parts | {"device": (parts["device"], self._processor, self.device.description)}

    def configured(self, settings: Settings) -> Self:
        engine = super().configured(settings)
        engine.driver = NativeDriver(self._processor, settings.threads or machine.default_threads())
        return engine
