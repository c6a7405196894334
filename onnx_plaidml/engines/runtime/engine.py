"""What the engines that generate kernels have in common."""

import abc
import copy
import dataclasses
import functools
from typing import Any, Self

from onnx_plaidml import cache, compiler, dtypes
from onnx_plaidml.compiler.choices import Choices
from onnx_plaidml.compiler.ir.module import Module
from onnx_plaidml.compiler.printing import Printer
from onnx_plaidml.compiler.target import Options, Target
from onnx_plaidml.dtypes import DType
from onnx_plaidml.engines.protocol import Device, Executable, Progress, Settings, Tuned
from onnx_plaidml.engines.runtime.driver import Driver
from onnx_plaidml.engines.runtime.executable import ModuleExecutable
from onnx_plaidml.engines.runtime.storage import Storage
from onnx_plaidml.engines.runtime.stored import StoredModule
from onnx_plaidml.engines.runtime.tuning.store import Store
from onnx_plaidml.engines.runtime.workspace import Workspace
from onnx_plaidml.tile import Program

_MAX_PROGRAMS = 64


class GeneratingEngine(abc.ABC):
    """A printer and a driver."""

    takes_small_sizes = True
    runs_loops = True
    decodes_weights = True

    def __init__(self, device: Device, driver: Driver, target: Target) -> None:
        self.device, self.driver, self.target = device, driver, target
        self._storage = Storage(driver)
        self._workspace = Workspace(self._storage)
        # By the cache too, since another one would lack the program.
        self._built = functools.lru_cache(_MAX_PROGRAMS)(lambda source, _: driver.build(source))

    @abc.abstractmethod
    def printer(self, target: Target) -> Printer: ...

    def target_of(self, program: Program) -> Target:
        """With whatever the device has to offer for this program."""
        return self.target

    def configured(self, settings: Settings) -> Self:
        """An engine for one model, which shares this one's weights and programs."""
        options = Options(
            winograd=settings.winograd,
            stores_half=settings.precision == "float16" and not self.target.rewrites.wide_floats,
            half_arithmetic=settings.precision != "float32",
            tf32=settings.precision == "tf32" and not self.target.is_cpu,
        )
        engine = copy.copy(self)
        engine.target = dataclasses.replace(self.target, options=options)
        engine._workspace = Workspace(self._storage)
        return engine

    @property
    def store(self) -> Store:
        """Where this device's tuning results are."""
        target = self.target
        return Store(
            {
                **self.driver.identity,
                "cores": target.cores,
                "schedules": "cpu" if target.is_cpu else "gpu",
                "winograd": target.options.winograd,
                "half_arithmetic": target.computes_in_half,
                **({"tf32": True} if target.options.tf32 else {}),
            }
        )

    def tune(self, program: Program, seconds: float, progress: Progress | None) -> list[Tuned]:
        from onnx_plaidml.engines.runtime.tuning import search

        target = self.target_of(program)
        problems = compiler.problems_of(program, target)
        tuner = search.Tuner(self.driver, target, self.printer, self.store)
        return search.tune(problems, tuner, seconds, progress)

    def supports(self, dtype: DType) -> bool:
        return dtypes.is_arithmetic(dtype) or dtype.itemsize == 1

    def compile(self, program: Program, progress: Progress | None = None) -> ModuleExecutable:
        target = self._tuned_target(program)
        executable = self.load(compiler.generate(program, target, self.printer(target)), progress)
        executable.target = target
        return executable

    def generate(self, program: Program) -> Module:
        target = self._tuned_target(program)
        return compiler.generate(program, target, self.printer(target))

    def load(self, module: Module, progress: Progress | None = None) -> ModuleExecutable:
        with self.driver.working("compile the model"):
            return ModuleExecutable(module, self.driver, self._build, self._workspace, progress)

    def identity(self) -> dict[str, Any]:
        hardware = dataclasses.replace(self.target, options=Options())
        return {
            "device": (self.device.engine, self.driver.identity, hardware),
            "options": self.target.options,
            "tuning": self._tuning(),
        }

    def stored(self, executable: Executable) -> StoredModule | None:
        """Not one that has fallen back to slower kernels, or that tuning has since overtaken."""
        if not isinstance(executable, ModuleExecutable) or executable.target is None:
            return None
        if executable.target.tuned != self._tuning():
            return None
        return StoredModule(executable.module, executable.recipes, executable.target.fast_paths)

    def restored(self, stored: StoredModule, progress: Progress | None) -> ModuleExecutable:
        executable = self.load(stored.module, progress)
        self._storage.note_recipes(stored.recipes, executable.weights)
        return executable

    def _build(self, source: str) -> Any:
        return self._built(source, cache.root())

    def _tuning(self) -> dict[str, Choices]:
        return {key: record.choices for key, record in self.store.read().items() if record.choices}

    def _tuned_target(self, program: Program) -> Target:
        return dataclasses.replace(self.target_of(program), tuned=self._tuning())
