"""A prepared model."""

import dataclasses
import difflib
import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx.backend.base

from onnx_plaidml import blobs, collector
from onnx_plaidml.backend.feeds import Feeder
from onnx_plaidml.backend.giving_up import require_present, take_over
from onnx_plaidml.backend.outputs import Outputs
from onnx_plaidml.backend.request import Request
from onnx_plaidml.engines.protocol import Tuned
from onnx_plaidml.errors import InputError
from onnx_plaidml.graph import Graph, PathLike, ValueInfo
from onnx_plaidml.limits import Applied
from onnx_plaidml.ops import Stage, check_supported
from onnx_plaidml.plan import Plan, Runtime
from onnx_plaidml.plan.runtime import specialising_now
from onnx_plaidml.plan.whole import whole_program
from onnx_plaidml.tile.text import identifiers, program_text

_MAX_OTHER_PLANS = 4
_NONE: frozenset[str] = frozenset()


class Placement(NamedTuple):
    """Where a node runs."""

    node: str
    operator: str
    where: str
    """'device', 'host', or 'folded' if it needs no work in a run."""


class PlaidMLBackendRep(onnx.backend.base.BackendRep):
    """A model that is ready to run. Get one from `prepare`."""

    def __init__(self, graph: Graph, runtime: Runtime, request: Request | None = None) -> None:
        self._request = request or Request(engine=runtime.engine.device.engine)
        # Loading has mapped the weights already, unless the graph was unpickled or edited.
        weights = {name: blobs.kept(array) for name, array in graph.initializers.items()}
        self._graph = graph = dataclasses.replace(graph, initializers=weights)
        self._runtime = runtime
        runtime.specialises = self._request.specialise
        self._feeder = Feeder(graph, self._request.check_dimensions)
        self._output_names = tuple(info.name for info in graph.outputs)
        with Applied(self._request.limits), collector.seldom():
            self._plan = Plan(graph, runtime)
            self._plan.compile_ahead()
        make_plan = functools.partial(_plan_for, graph, runtime)
        self._other_plan = functools.lru_cache(_MAX_OTHER_PLANS)(make_plan)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and the request for a device, but nothing of the device."""
        return restore, (self._graph, self._request)

    @property
    def inputs(self) -> tuple[ValueInfo, ...]:
        """The inputs that a run needs, each with a `name`, a `dtype` and a `shape`."""
        return self._feeder.required

    @property
    def outputs(self) -> tuple[ValueInfo, ...]:
        """The outputs, as the model declares them."""
        return self._graph.outputs

    @property
    def device(self) -> str:
        """The id of the device in use."""
        return self._runtime.engine.device.id

    @property
    def engine(self) -> str:
        """The name of the engine in use."""
        return self._runtime.engine.device.engine

    def run(
        self,
        inputs: Any = None,
        *,
        outputs: Sequence[str] | None = None,
        on_device: bool = False,
        give_up: Iterable[str] = _NONE,
        **kwargs: Any,
    ) -> Outputs:
        """Run on a list of inputs, a dict of them by name, or a single array.

        outputs: the names of the tensors to return instead of the model's outputs.
        on_device: return each tensor as a DeviceTensor, which a later run takes without a copy.
        give_up: the names of inputs whose memory the outputs may take over, such as a cache's.
            Their DeviceTensors cannot be used again.
        """
        if kwargs:
            warn_ignored(kwargs)
        wanted = computed = self._output_names
        if outputs is not None:
            wanted = _names(outputs, "outputs")
            if len(set(wanted).intersection(computed)) < len(wanted):
                computed = wanted
        with Applied(self._request.limits):
            feeds = self._feeder.feeds(inputs)
            plan, weights = self._plan, self._graph.initializers.keys()
            if computed is not self._output_names or not weights.isdisjoint(feeds):
                plan = self._other_plan(frozenset(weights & feeds.keys()), computed)
            spare = _NONE if give_up is _NONE else frozenset(_names(give_up, "give_up"))
            if spare:
                take_over(feeds, spare)
            results = Outputs(plan.run(feeds, on_device, spare if on_device else _NONE), computed)
            require_present(feeds)  # another thread may have given one up meanwhile
        return results if wanted is computed else Outputs((results[n] for n in wanted), wanted)

    def specialise(self, inputs: Any = None, **options: Any) -> None:
        """Run once, and wait for kernels that are made for the shapes of these inputs.

        Without this call, a shape gets them in the background when it proves hot.
        The options are those of `run`.
        """
        with specialising_now():
            self.run(inputs, **options)

    def tuning(self) -> list[Tuned]:
        """What the `tune` option has found so far, for each kind of kernel."""
        return list(self._runtime.tuned)

    def placement(self) -> list[Placement]:
        """Where each node runs. Nodes whose shapes come from the data appear after a run."""
        places = {
            node.original if isinstance(node, Stage) else node: where
            for node, where in self._runtime.placement.copy().items()
            if not (isinstance(node, Stage) and node.measures)
        }
        nodes = filter(places.__contains__, self._graph.all_nodes())
        return [Placement(node.name, node.operator, places[node]) for node in nodes]

    def tile(self, shapes: Mapping[str, Sequence[int]] | None = None) -> str:
        """The model as Tile text. Sizes that neither it nor `shapes` gives are named ones."""
        with Applied(self._request.limits):
            program = whole_program(self._graph, shapes or {}, open_sizes=True)
        return program_text(
            program,
            *self._tile_names(),
            literals=True,
            stem=lambda node: node.op_type if node else "T",
        ).code

    def save(self, path: PathLike, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        """Write a `.tile` file, with the weights inside, that PlaidML runs by itself.

        shapes: by name, the shape of each input whose sizes the model leaves open.
        """
        from onnx_plaidml.engines import plaidml

        with Applied(self._request.limits):
            plaidml.save(whole_program(self._graph, shapes or {}), *self._tile_names(), Path(path))

    def _tile_names(self) -> tuple[list[str], list[str]]:
        inputs = [info.name for info in self.inputs]
        return identifiers("I", inputs), identifiers("O", self._output_names)


def restore(graph: Graph, request: Request) -> PlaidMLBackendRep:
    """Unpickle a model. A failure waits for its first use.

    A pool's worker that raises while it reads its task dies, and the caller waits for ever.
    """
    try:
        return prepared(graph, request)
    except Exception:
        return _Unprepared(graph, request)


class _Unprepared(PlaidMLBackendRep):
    """A model that could not be prepared. Each use tries again, and raises what goes wrong."""

    def __init__(self, graph: Graph, request: Request) -> None:
        self._graph, self._request = graph, request

    def __getattr__(self, name: str) -> Any:
        is_state = name.startswith("_") and not name.endswith("_")
        if is_state and "_plan" not in vars(self):
            vars(self).update(vars(prepared(self._graph, self._request)))
        return object.__getattribute__(self, name)


def prepared(graph: Graph, request: Request) -> PlaidMLBackendRep:
    check_supported(graph)
    return PlaidMLBackendRep(graph, Runtime(request.open()), request)


def _names(outputs: Any, option: str) -> tuple[str, ...]:
    is_many = isinstance(outputs, Iterable) and not isinstance(outputs, str)
    names = tuple(outputs) if is_many else (outputs,)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{option} must be the names of tensors, not {outputs!r}")
    return names


def _plan_for(
    graph: Graph, runtime: Runtime, overridden: frozenset[str], outputs: Sequence[str]
) -> Plan:
    defined = {*graph.initializers, *graph.aliases, *(info.name for info in graph.inputs)}
    defined.update(name for node in graph.nodes for name in node.outputs if name)
    for name in outputs:
        if name not in defined:
            raise InputError(no_such("tensor", name, defined))
    infos = tuple(ValueInfo(name, None, None) for name in outputs)
    return Plan(dataclasses.replace(graph, outputs=infos), runtime, overridden)


def no_such(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that the main graph lacks."""
    similar = difflib.get_close_matches(str(name), list(known))
    hint = f"; did you mean {' or '.join(map(repr, similar))}?" if similar else ""
    return f"the model's main graph has no {kind} {name!r}{hint}"


def warn_ignored(options: Mapping[str, Any]) -> None:
    """ONNX's interface lets callers pass options meant for other backends."""
    if options:
        warnings.warn(f"onnx_plaidml ignores the options {sorted(options)}", stacklevel=3)
