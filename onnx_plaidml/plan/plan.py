"""A graph as a list of steps: Tile segments, and the host steps between them."""

import collections
import functools
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_plaidml import ops, stopping
from onnx_plaidml.engines.device_tensor import DeviceTensor, HeldArray, on_host
from onnx_plaidml.errors import ModelError
from onnx_plaidml.graph import Graph, Node
from onnx_plaidml.limits import require_room
from onnx_plaidml.plan.blame import blaming
from onnx_plaidml.plan.declared import fixed_sizes
from onnx_plaidml.plan.folding import Folder
from onnx_plaidml.plan.generalising import VariantMaker
from onnx_plaidml.plan.host_step import HostStep
from onnx_plaidml.plan.inlining import with_loops_inlined
from onnx_plaidml.plan.lowering import Lowering
from onnx_plaidml.plan.partition import needed_nodes, needed_while_lowering, partition
from onnx_plaidml.plan.retreat import Retreat
from onnx_plaidml.plan.runtime import Runtime
from onnx_plaidml.plan.segment import Segment
from onnx_plaidml.plan.stored.folded import unfolded
from onnx_plaidml.tile import Constant, Tensor
from onnx_plaidml.tile.sizes import Dimensions

_log = logging.getLogger(__name__)


class Plan:
    def __init__(
        self,
        graph: Graph,
        runtime: Runtime,
        overridden: Collection[str] = (),
        outer_constants: Mapping[str, Any] | None = None,
        handed_on: Collection[int] = (),
        steered: frozenset[Node] = frozenset(),
    ) -> None:
        """Initializers named in `overridden` are fed by each run instead of being folded.

        A subgraph has `outer_constants`. Its node does not read the outputs that are `handed_on`.
        The loops in `steered` are not tried in a segment.
        """
        self.graph = graph
        self._is_subgraph = outer_constants is not None
        self._runtime = runtime
        self._outputs = [graph.source_of(info.name) for info in graph.outputs]
        constants = dict(outer_constants or {})
        constants |= {k: v for k, v in graph.initializers.items() if k not in overridden}
        literals = (value for node in graph.nodes for value in node.attributes.values())
        folder = Folder([*constants.values(), *literals], runtime.engine.decodes_weights)
        stages = [
            s for node in needed_nodes(graph.nodes, self._outputs) for s in ops.stages_of(node)
        ]
        fold = functools.partial(self._fold, constants=constants, folder=folder)
        nodes = unfolded(runtime.keys, stages, self._outputs, constants, fold)
        folder.adopt(constants.values())  # they may have come from the cache
        runtime.placement.update(dict.fromkeys(set(stages).difference(nodes), "folded"))
        if not self._is_subgraph:
            runtime.open_sizes.note_inputs(graph.inputs)
            runtime.keys.declared = graph.inputs
        if runtime.engine.runs_loops:
            nodes = with_loops_inlined(graph, nodes, constants, steered)
        self._retreat = Retreat.of(
            nodes,
            lambda more: Plan(
                graph, runtime, overridden, outer_constants, handed_on, steered | more
            ),
        )
        self.steps = self._make_steps(nodes, constants, folder)
        self._constant_outputs = _forced(self._outputs, constants, folder)
        made = {name for step in self.steps if isinstance(step, Segment) for name in step.outputs}
        last = {name: position for position, name in enumerate(self._outputs)}
        self._shared = [name not in made or last[name] != n for n, name in enumerate(self._outputs)]
        last_use = {name: step for step in self.steps for name in step.inputs}
        self._finished_after = [
            [name for name in step.inputs if last_use[name] is step and name not in last]
            for step in self.steps
        ]
        self._read_by_owner = [n for n in range(len(self._outputs)) if n not in handed_on]
        read_on_host = {name for step in self.steps for name in _read_on_host(step)}
        returned = {self._outputs[position] for position in self._read_by_owner}
        self._keep_all = [[n not in read_on_host for n in step.outputs] for step in self.steps]
        self._keep_inner = [
            [name not in read_on_host and name not in returned for name in step.outputs]
            for step in self.steps
        ]
        self._host_reads = list(map(_read_on_host, self.steps))

    @property
    def may_retreat(self) -> bool:
        """Whether a run may start again from its inputs."""
        return self._retreat is not None

    def run(
        self,
        inputs: Mapping[str, Any],
        on_device: bool = False,
        given_up: frozenset[str] = frozenset(),
    ) -> list[Any]:
        """The outputs, which share no memory with anything that can change.

        The inputs that are `given_up` must be tensors that nothing else refers to.
        """
        if self._retreat:  # an attempt must leave the inputs unchanged
            attempt = functools.partial(self._run, given_up=frozenset())
            otherwise = functools.partial(Plan.run, given_up=given_up)
            return self._retreat.run(attempt, otherwise, inputs, on_device)
        return self._run(inputs, on_device, given_up)

    def evaluate(
        self, inputs: Mapping[str, Any], given_up: frozenset[str] = frozenset()
    ) -> list[Any]:
        """The outputs, for a reader that leaves them unchanged."""
        if self._retreat:
            return self._retreat.run(self._evaluate, Plan.evaluate, inputs)
        return self._evaluate(inputs, given_up)

    def compile_ahead(self) -> None:
        """Compile the first segment now, if the model declares all that this needs."""
        if self._retreat:
            return self._retreat.run(self._compile_ahead, Plan.compile_ahead)
        return self._compile_ahead()

    def _run(
        self, inputs: Mapping[str, Any], on_device: bool, given_up: frozenset[str]
    ) -> list[Any]:
        keep = self._keep_all if on_device else self._keep_inner
        outputs = self._run_steps(inputs, keep, given_up)
        for position, value in enumerate(outputs):
            if on_device and isinstance(value, HeldArray):  # a prelude's must never be given up
                outputs[position] = HeldArray(value.array)
                continue
            if isinstance(value, DeviceTensor):
                outputs[position] = value if on_device else np.asarray(value)
                continue
            value = _copied(value) if self._shared[position] else value
            is_held = on_device and isinstance(value, np.ndarray)
            outputs[position] = HeldArray(value) if is_held else value
        return outputs

    def _evaluate(
        self, inputs: Mapping[str, Any], given_up: frozenset[str] = frozenset()
    ) -> list[Any]:
        outputs = self._run_steps(inputs, self._keep_inner, given_up)
        for position in self._read_by_owner:
            outputs[position] = on_host(outputs[position])
        return outputs

    def _compile_ahead(self) -> None:
        first = self.steps[0] if self.steps else None
        if not isinstance(first, Segment) or first.by_value:
            return
        declared = {info.name: info for info in self.graph.inputs}
        stand_ins = []
        for name, dtype, shape, containers in map(declared.__getitem__, first.inputs):
            if containers or dtype is None or (sizes := fixed_sizes(shape)) is None:
                return
            with blaming(f"input {name!r}"):
                require_room(sizes, dtype)
                stand_ins.append(np.broadcast_to(np.empty((), dtype), sizes))
        first.variant_for(stand_ins)

    def _run_steps(
        self, inputs: Mapping[str, Any], keep: Sequence[list[bool]], given_up: frozenset[str]
    ) -> list[Any]:
        values = {**inputs, **self._constant_outputs}
        for number, step in enumerate(self.steps):
            stopping.check()
            arguments = list(map(values.__getitem__, step.inputs))
            spare = given_up and self._spare(number, given_up, values)
            if isinstance(step, Segment):
                results = (step.taking(spare) if spare else step).run(arguments, keep[number])
            else:
                read = self._host_reads[number]
                pairs = zip(step.inputs, arguments, strict=True)
                results = step.run([on_host(v) if name in read else v for name, v in pairs], spare)
            for position, name in enumerate(step.outputs):
                values[name] = results[position]
            for name in self._finished_after[number]:
                del values[name]
        return list(map(values.__getitem__, self._outputs))

    def _spare(self, step: int, names: frozenset[str], values: Mapping[str, Any]) -> frozenset[str]:
        """Those that no later step reads, unless an earlier one has passed them on as they are."""
        names = names.intersection(self._finished_after[step])
        if not names or not (step or self._is_subgraph):
            return names
        holders = collections.Counter(map(id, values.values()))
        return frozenset(name for name in names if holders[id(values[name])] == 1)

    def _fold(self, node: Node, constants: dict[str, Any], folder: Folder) -> bool:
        """Compute a node now if its result is the same in every run."""
        implementation = ops.resolve(node)
        if implementation.random or node.subgraphs or not all(n in constants for n in node.needs):
            return False
        if implementation.on_host:
            results = HostStep(node, _forced(node.needs, constants, folder), {}).run([])
            with blaming(node):
                folder.keep(results, [constants[name] for name in node.needs])
            constants.update(zip(node.outputs, results, strict=True))
        else:
            lowering = Lowering(_tensors_only([node], constants), Dimensions(), folder)
            lowering.add(node)
            made = {name: lowering.tensors[name] for name in node.outputs if name}
            if not all(map(folder.is_known, made.values())):
                return False  # a loop, whose trips no limit on folding bounds
            for name, tensor in made.items():
                constants[name] = tensor.array if isinstance(tensor, Constant) else tensor
        return True

    def _make_steps(
        self, nodes: Sequence[Node], constants: dict[str, Any], folder: Folder
    ) -> list[Segment | HostStep]:
        steps: list[Segment | HostStep] = []
        read_later = set(self._outputs)
        for group in reversed(partition(nodes, constants)):
            if ops.resolve(group[0]).on_host:
                steps.append(self._host_step(group[0], constants, folder))
            else:
                made = dict.fromkeys(name for node in group for name in node.outputs if name)
                read = dict.fromkeys(name for node in group for name in node.needs)
                inputs = [name for name in read if name not in made and name not in constants]
                outputs = [name for name in made if name in read_later]
                by_value = needed_while_lowering(group).intersection(inputs)
                weights = _tensors_only(group, constants)
                maker = VariantMaker(
                    group, inputs, outputs, by_value, weights, self._runtime, self._is_subgraph
                )
                steps.append(Segment(maker))
            read_later.update(steps[-1].inputs)
        return steps[::-1]

    def _host_step(self, node: Node, constants: dict[str, Any], folder: Folder) -> HostStep:
        _log.debug("On the host: %s", node)
        self._runtime.placement[node] = "host"
        self._runtime.open_sizes.note_host_step(node)
        planners = {}
        for key, graph in node.subgraphs.items():
            sources = {name: node.captures[name] for name in graph.captures}
            outer = {name: constants[s] for name, s in sources.items() if s in constants}
            handed_on = ops.resolve(node).steering.handed_on(node, graph)
            planners[key] = functools.partial(
                Plan, graph, self._runtime, outer_constants=outer, handed_on=handed_on
            )
        known = collections.ChainMap(_forced(node.inputs, constants, folder), constants)
        observe = self._runtime.open_sizes.note_shapes
        return HostStep(node, known, planners, self._runtime.streams[node], observe)


def _read_on_host(step: Segment | HostStep) -> Collection[str]:
    """The inputs that a step needs as arrays. A subgraph takes the others from the device."""
    if isinstance(step, Segment):
        return step.by_value
    return ops.resolve(step.node).steering.read_inputs(step.node)


def _tensors_only(nodes: Sequence[Node], constants: Mapping[str, Any]) -> dict[str, Any]:
    """The constants that the nodes read."""
    read = {}
    for node in nodes:
        for name in filter(constants.__contains__, node.needs):
            read[name] = constants[name]
            if not isinstance(read[name], np.ndarray | Tensor):
                raise ModelError(f"{node}: {name!r} is a sequence or an optional, not a tensor")
    return read


def _forced(names: Sequence[str], constants: Mapping[str, Any], folder: Folder) -> dict[str, Any]:
    """Those of the names that are constants, with arrays for the deferred ones."""
    values = {name: constants[name] for name in names if name in constants}
    for name, value in values.items():
        if isinstance(value, Tensor):
            with blaming(f"tensor {name!r}"):
                forced = folder.forced(value)
            assert isinstance(forced, Constant)
            values[name] = forced.array
    return values


def _copied(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_copied, value))
    if isinstance(value, dict):
        return dict(value)
    return None if value is None else np.array(value, order="C")
