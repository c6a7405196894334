"""Let buffers whose lifetimes do not overlap share one allocation."""

from collections.abc import Sequence

from onnx_plaidml.engines.opencl.compiler import Module, launches_in
from onnx_plaidml.engines.opencl.values import Buffer
from onnx_plaidml.tile.sizes import estimate


def share_allocations(module: Module) -> list[list[Buffer]]:
    """Groups of the buffers between kernels. Each group needs one allocation, for its largest."""
    ports = {*module.inputs, *(buffer for buffer, _ in module.outputs)}
    # A repeated body counts as one step, so what it reads lives through all its trips.
    timeline: list[Sequence[Buffer]] = []
    for step in module.steps:
        used = (buffer for launch in launches_in([step]) for buffer in launch.buffers)
        timeline.append(
            [
                buffer
                for buffer in dict.fromkeys(used)
                if not buffer.contents and buffer not in ports
            ]
        )
    last_use = {buffer: time for time, buffers in enumerate(timeline) for buffer in buffers}
    groups: list[list[Buffer]] = []
    capacity: list[int] = []
    group_of: dict[Buffer, int] = {}
    free: list[int] = []
    for time, buffers in enumerate(timeline):
        for buffer in buffers:
            if buffer not in group_of:
                needed = estimate(buffer.size) * buffer.dtype.itemsize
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
    return groups
