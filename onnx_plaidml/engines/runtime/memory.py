"""The memory that a module needs. Buffers whose lifetimes do not overlap share an allocation."""

import collections
import operator
from collections.abc import Sequence

from onnx_plaidml.compiler.ir.expressions import Evaluator
from onnx_plaidml.compiler.ir.module import Module, launches_in
from onnx_plaidml.engines.runtime.driver import Driver
from onnx_plaidml.errors import LimitError

_NODES_NAMED = 3


class Footprint:
    def __init__(self, module: Module, driver: Driver) -> None:
        self._driver = driver
        self._launches, self._bytes = module.launches, [buffer.bytes for buffer in module.buffers]
        self.groups = _shared(module)
        grouped = {buffer for group in self.groups for buffer in group}
        used = dict.fromkeys(buffer for launch in self._launches for buffer in launch.buffers)
        self._needs = [{self._bytes[n] for n in group} for group in self.groups]
        self._alone = collections.Counter(self._bytes[n] for n in used if n not in grouped)
        """How many other buffers there are of each size. A model's layers repeat a few."""

    def sizes(self, value_of: Evaluator) -> list[int]:
        """The bytes for each of the groups, if all the buffers fit on the device."""
        sizes = [max(map(value_of, needs)) for needs in self._needs]
        alone = list(map(value_of, self._alone))
        total = sum(sizes) + sum(map(operator.mul, alone, self._alone.values()))
        if max(sizes + alone, default=0) > self._driver.largest:
            problem = f"but the device allows {self._driver.largest:,} in one piece"
        elif total > self._driver.capacity:
            problem = f"and all together {total:,}, but the device has {self._driver.capacity:,}"
        else:
            return sizes
        raise LimitError(f"{self.greatest_need(value_of)}, {problem}")

    def greatest_need(self, value_of: Evaluator) -> str:
        """The largest buffer and its nodes, in words."""
        size = max(value_of(need) for needs in (*self._needs, self._alone) for need in needs)
        first = next(
            launch
            for launch in self._launches
            if any(value_of(self._bytes[buffer]) == size for buffer in launch.buffers)
        )
        nodes = (
            ", ".join(origin.description for origin in first.origins[-_NODES_NAMED:]) or "a copy"
        )
        return f"{nodes}: a tensor needs {size:,} bytes"


def _shared(module: Module) -> list[list[int]]:
    """Groups of the buffers between kernels. Each group needs one allocation, for its largest."""
    ports = {*module.inputs, *(buffer for buffer, _ in module.outputs)}
    # A repeated body counts as one step, so what it reads lives through all its trips.
    timeline: list[Sequence[int]] = []
    for step in module.steps:
        used = (buffer for launch in launches_in([step]) for buffer in launch.buffers)
        timeline.append(
            [
                buffer
                for buffer in dict.fromkeys(used)
                if not module.buffers[buffer].contents and buffer not in ports
            ]
        )
    last_use = {buffer: time for time, buffers in enumerate(timeline) for buffer in buffers}
    groups: list[list[int]] = []
    capacity: list[int] = []
    group_of: dict[int, int] = {}
    free: list[int] = []
    for time, buffers in enumerate(timeline):
        for buffer in buffers:
            if buffer not in group_of:
                needed = module.buffers[buffer].likely_bytes
                if not free:
                    free.append(len(groups))
                    groups.append([])
                    capacity.append(0)
                # The most recently freed group that is large enough is the likeliest in cache.
                fitting = (group for group in reversed(free) if capacity[group] >= needed)
                group = next(fitting, max(free, key=capacity.__getitem__))
                free.remove(group)
                groups[group].append(buffer)
                capacity[group] = max(capacity[group], needed)
                group_of[buffer] = group
        free += [group_of[buffer] for buffer in buffers if last_use[buffer] == time]
    # Modules that share an arena then agree on which of its allocations are the large ones.
    return [groups[n] for n in sorted(range(len(groups)), key=lambda n: -capacity[n])]
