"""A module on a device. Arguments are bound once, so a warm run only moves data and launches."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from onnx_plaidml.compiler.ir.expressions import Evaluator, Expression, evaluator
from onnx_plaidml.compiler.ir.module import Module
from onnx_plaidml.compiler.ir.recipes import Given
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.digests import digest
from onnx_plaidml.dtypes import Array
from onnx_plaidml.engines.device_tensor import DeviceTensor, on_host
from onnx_plaidml.engines.protocol import Progress
from onnx_plaidml.engines.runtime.building import programs_for
from onnx_plaidml.engines.runtime.caches import CachePort
from onnx_plaidml.engines.runtime.driver import Driver, Program, Timed
from onnx_plaidml.engines.runtime.memory import Footprint
from onnx_plaidml.engines.runtime.ports import Inlet, Outlet
from onnx_plaidml.engines.runtime.storage import Weights
from onnx_plaidml.engines.runtime.workspace import Scratch, Workspace
from onnx_plaidml.errors import DeviceError
from onnx_plaidml.locks import new_lock

Recorded: TypeAlias = tuple[Timed, Module, Evaluator]
"""A launch, its module, and the sizes of its run."""


class ModuleExecutable:
    host_origins: Collection[Any] = ()
    target: Target | None = None
    """What it was generated for, if that was the engine's first choice."""

    def __init__(
        self,
        module: Module,
        driver: Driver,
        build: Callable[[str], Program],
        workspace: Workspace,
        progress: Progress | None = None,
    ) -> None:
        self._driver, storage = driver, workspace.storage
        self.last_run = 0.0
        self.kernel_count = len(module.launches)
        self._footprint = Footprint(module, driver)
        self._footprint.sizes(evaluator(module.examples))  # refuses before the long build
        self._programs = programs_for(module, build, progress, driver.builds_in_parallel)
        constants = {n: b.contents for n, b in enumerate(module.buffers) if b.contents}
        self.recipes = list(map(digest, constants.values()))
        """Their digests. They may hold folded weights, so the module keeps only their results."""
        self._weights = storage.all_weights(
            list(zip(self.recipes, constants.values(), strict=True))
        )
        buffers = list(module.buffers)
        for number, weights in zip(constants, self._weights, strict=True):
            buffers[number] = buffers[number]._replace(contents=Given(weights.cells))
        self.module = module = dataclasses.replace(module, buffers=buffers)
        self._queue = queue = driver.load(module, self._programs)
        self._lock, self._running = new_lock(), driver.working("run the model")
        self._sizes: Mapping[str, int] | None = None
        self._times: list[Timed] = []
        self._recorded: list[Recorded] = []
        for number, weights in zip(constants, self._weights, strict=True):
            queue.bind(number, weights.memory)
        self._caches = {c.output: CachePort(storage, queue, module, c) for c in module.caches}
        taken = {cache.input for cache in module.caches}
        self._inlets = {
            position: Inlet(storage, queue, number)
            for position, number in enumerate(module.inputs)
            if position not in taken
        }
        self._outlets = [
            self._caches.get(position) or Outlet(storage, queue, n, module.buffers[n].dtype)
            for position, (n, _) in enumerate(module.outputs)
        ]
        self._ports = (*self._inlets.values(), *self._outlets)
        self._scratch = Scratch(workspace, queue, self._footprint.groups)
        self._by_shape: dict[tuple[Expression, ...], list[Outlet]] = {}
        for outlet, (_, shape) in zip(self._outlets, module.outputs, strict=True):
            self._by_shape.setdefault(shape, []).append(outlet)
        try:
            self._prime(progress)
        except Exception as error:
            self._explain_shortage(error, module.examples)
            raise
        workspace.admit(self)

    @property
    def port_bytes(self) -> int:
        return sum(port.bytes for port in self._ports)

    def release_ports(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                for port in self._ports:
                    port.release()
            finally:
                self._lock.release()

    @property
    def weights(self) -> Sequence[Weights]:
        """For each buffer that has contents."""
        return self._weights

    def run(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Any]:
        return list(map(on_host, self.run_on_device(inputs, sizes, [False] * len(self._outlets))))

    def run_on_device(
        self, inputs: Sequence[Array | DeviceTensor], sizes: Mapping[str, int], keep: Sequence[bool]
    ) -> list[Any]:
        loans: list[tuple[Array, Any]] = []
        held: list[object] = []
        with self._running, self._lock:
            try:
                if sizes != self._sizes:
                    self._resize(sizes)
                arena: Any = self._scratch.borrow()
                for number, inlet in self._inlets.items():
                    inlet.feed(inputs[number], loans)
                results: list[Any] = []
                for number, outlet in enumerate(self._outlets):
                    if isinstance(outlet, CachePort):
                        results.append(outlet.take(inputs[outlet.input], held))
                    else:
                        results.append(outlet.keep() if keep[number] else outlet.open())
                self._queue.launch()
                for outlet in self._outlets:
                    outlet.collect()
                self._queue.finish()
                self.last_run = self._scratch.give_back(arena)
            except BaseException as error:
                self._release()
                arena = None  # the error's traceback holds this frame
                self._explain_shortage(error, sizes)
                raise
            if self._times:
                value_of = evaluator(sizes)
                self._recorded += ((timed, self.module, value_of) for timed in self._times)
                self._times.clear()
        return results

    @contextlib.contextmanager
    def recording(self, recorded: list[Recorded]) -> Iterator[None]:
        """Meanwhile, runs add each launch to `recorded`."""
        with self._running, self._lock:
            self._recorded = recorded
            self._queue.record(self._times)
        try:
            yield
        finally:
            with self._running, self._lock:
                self._recorded = []
                self._queue.record(None)

    def _prime(self, progress: Progress | None) -> None:
        module, value_of = self.module, evaluator(self.module.examples)
        self._resize(module.examples)
        numbers = [
            *(module.inputs[n] for n in self._inlets),
            *(number for number, _ in module.outputs),
        ]
        for port, number in zip(self._ports, numbers, strict=True):
            port.reserve(value_of(module.buffers[number].bytes))
        arena = self._scratch.borrow()
        self._queue.prime(progress)
        self.last_run = self._scratch.give_back(arena)

    def _release(self) -> None:
        """After a failure. Buffers too large for a GPU would fail the next, smaller run too."""
        try:
            self._queue.finish()
        finally:
            self._sizes = None
            self._times.clear()
            for port in self._ports:
                port.release()

    def _explain_shortage(self, error: BaseException, sizes: Mapping[str, int]) -> None:
        if self._driver.is_shortage(error):
            need = self._footprint.greatest_need(evaluator(sizes))
            raise DeviceError(f"{need}, and the device is out of memory: {error}") from None

    def _resize(self, sizes: Mapping[str, int]) -> None:
        value_of = evaluator(sizes)
        if not all(guard.holds(value_of) for guard in self.module.guards):
            raise DeviceError(f"the kernels were not generated for the sizes {dict(sizes)}")
        self._sizes = None
        self._scratch.resize(self._footprint.sizes(value_of))
        self._queue.resize(value_of)
        for formulas, outlets in self._by_shape.items():
            shape = tuple(map(value_of, formulas))
            for outlet in outlets:
                outlet.resize(shape)
        for cache in self._caches.values():
            cache.lay_out(value_of)
        self._sizes = dict(sizes)
