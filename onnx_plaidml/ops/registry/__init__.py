"""Which function implements each version of each operator.

A function's signature is the operator's schema: inputs are positional (None if left out) and
attributes are keyword-only, with their defaults. A keyword named `output_count` receives how many
outputs the node has, one named `stream` a RandomStream, and one named `memo` a dict that a host
step keeps from run to run.
The function returns one result, or a sequence with one for each output.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from onnx_plaidml.dtypes import DType
from onnx_plaidml.errors import ModelError, UnsupportedError
from onnx_plaidml.graph import Graph, Node
from onnx_plaidml.ops.registry import domains, plugins, schemas
from onnx_plaidml.ops.registry.bounds import require_workable
from onnx_plaidml.ops.registry.streams import RandomStream
from onnx_plaidml.ops.registry.traits import PerNode, Steering
from onnx_plaidml.tile import Size

REVIEWED_OPSETS = {"": 29, "ai.onnx.preview": 1, "ai.onnx.ml": 5}
"""For each domain, the newest opset whose schemas the functions here were checked against."""

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Numbers:
    """The flat contents of an input of any numeric type. A whole number may be an expression."""

    values: tuple[Size | float, ...]
    dtype: DType


@dataclass(frozen=True)
class Ratio:
    """A float that changes from run to run, exactly."""

    numerator: Size
    denominator: int


@dataclass(frozen=True)
class Measure:
    """For an operator whose work depends on its data: a lowering that says how much there is.

    It takes the node's inputs and attributes, and runs in an earlier segment. The operator gets
    its result as one more input, which is left out for the nodes that `when` rejects.
    """

    function: Callable[..., Any]
    when: Callable[[Node], object] = lambda node: True


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage(Node):
    """A node that stands for a part of another's work."""

    original: Node
    measures: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Inlined(Stage):
    """One of the nodes that stand for a loop in a segment, or for a node in its body."""

    form: str


@dataclass(frozen=True)
class Implementation:
    """One function, serving an operator from version `since` until the next one registered."""

    function: Callable[..., Any]
    since: int
    on_host: bool = False
    sizes: Collection[str] = ()
    numbers: Collection[str] = ()
    """The inputs that arrive as Numbers, since they may hold floats or their type matters."""
    values: Collection[str] = ()
    ratios: Collection[str] = ()
    """Those of the `values` that may arrive as an array of Ratios, and so need not compile anew."""
    shapes: Collection[str] = ()
    measure: Measure | None = None
    random: bool = False
    when: Callable[[Node], object] | None = None
    """If given, this is an exception: it serves only the nodes for which that is true."""
    import_extra: Callable[[Node], object] | None = None
    """Imports the optional package that a node needs, so that `prepare` reports a missing one."""
    left_out: Callable[[Node], str | None] | None = None
    """Names the variant that a node asks for, if it is not implemented."""
    parts: Callable[[Node], Sequence[Node]] | None = None
    """Nodes that do a node's work together. The first one's place counts as the node's own."""
    any_size: PerNode[bool] = False
    """Whether the lowering is right for a size that stays an expression while it is 0 or 1."""
    any_batch: bool = False
    """The same, for the first axis of its first input alone."""
    caches: Collection[str] = ()
    """The same, for all the axes of these inputs."""
    counted_axes: PerNode[Sequence[int | None]] = ()
    """For each output of a host step, the axis whose size data decides, or None."""
    steering: Steering = dataclasses.field(default_factory=Steering)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @property
    def is_built_in(self) -> bool:
        return domains.is_built_in(_full_name(self.function))

    def input_parameter(self, position: int) -> str:
        """The name of the parameter that receives the node's input at `position`."""
        names = [p.name for p in self.signature.parameters.values() if p.kind != p.KEYWORD_ONLY]
        return names[min(position, len(names) - 1)]

    def inputs_among(self, node: Node, parameters: Collection[str]) -> list[str]:
        """The node's inputs that go to the given parameters."""
        numbered = enumerate(node.inputs) if parameters else ()
        return [name for n, name in numbered if name and self.input_parameter(n) in parameters]

    def call(
        self,
        node: Node,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        stream: RandomStream | None = None,
        memo: dict[Any, Any] | None = None,
    ) -> list[Any]:
        """One result for each output of the node."""
        require_workable(inputs)
        results = self.function(*inputs, **attributes, **self._extras(node, stream, memo))
        # A list is one value on the host, a sequence; there several results come as a tuple.
        several = isinstance(results, tuple if self.on_host else tuple | list)
        results = list(results) if several else [results]
        if len(results) < len(node.outputs):
            raise ModelError(f"it has {len(node.outputs)} outputs but gives {len(results)}")
        results = results[: len(node.outputs)]
        require_workable(results)
        return results

    def check(self, node: Node) -> None:
        """Refuse a node whose inputs or attributes do not fit the signature."""
        parameters = self.signature.parameters
        if not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
            known = {name for name, p in parameters.items() if p.kind == p.KEYWORD_ONLY}
            if unknown := sorted(set(node.attributes) - known):
                raise UnsupportedError(f"unknown attribute {', '.join(map(repr, unknown))}")
        schemas.check_attribute_types(node, self.signature)
        if self.left_out and (variant := self.left_out(node)):
            raise UnsupportedError(f"{variant} is not implemented")
        inputs = (*node.inputs, "measured") if self.measure else node.inputs
        try:
            bound = self.signature.bind(*inputs, **node.attributes, **self._extras(node))
        except TypeError as error:
            raise ModelError(f"{node}: its inputs and attributes do not fit: {error}") from None
        for name, value in bound.arguments.items():
            parameter = parameters[name]
            is_input = parameter.kind == parameter.POSITIONAL_OR_KEYWORD
            if is_input and not value and not _may_be_left_out(parameter):
                raise ModelError(f"{node}: the required input {name!r} is left out")
            if parameter.kind == parameter.VAR_POSITIONAL and not all(value):
                raise ModelError(f"{node}: one of its inputs is left out")
        if self.import_extra:
            self.import_extra(node)

    def _extras(
        self, node: Node, stream: RandomStream | None = None, memo: dict[Any, Any] | None = None
    ) -> dict[str, Any]:
        offered = {"output_count": len(node.outputs), "stream": stream, "memo": memo}
        return {key: value for key, value in offered.items() if key in self.signature.parameters}


def _may_be_left_out(parameter: inspect.Parameter) -> bool:
    """An optional input that comes before a required one has no default, only its annotation."""
    return parameter.default is not parameter.empty or type(None) in get_args(parameter.annotation)


_REGISTRY: dict[tuple[str, str], dict[int, Implementation]] = {}
_EXCEPTIONS: dict[tuple[str, str], dict[int, Implementation]] = {}
FORMS: dict[str, Implementation] = {}
"""For Inlined nodes."""
_foreign: set[tuple[str, str]] = set()


def operator(
    name: str,
    since: int,
    *,
    domain: str = "",
    sizes: Collection[str] = (),
    values: Collection[str] = (),
    shapes: Collection[str] = (),
    any_size: PerNode[bool] = False,
) -> Callable[[F], F]:
    """Register a lowering to Tile. Inputs arrive as Tensors, apart from the parameters named in:

    sizes: a flat tuple of integers, each of which may be an expression;
    values: a NumPy array. Other contents mean another compilation, so prefer `sizes`;
    shapes: a Tensor whose shape and type are used, but not its contents.

    A graph attribute arrives as a Subgraph that lowers its nodes in place, from Tensors to Tensors.

    `any_size` promises that a size of 0 or 1 is no special case, so one program may serve all.
    """
    inputs = {"sizes": sizes, "values": values, "shapes": shapes}
    return register(name, since, domain=domain, any_size=any_size, **inputs)


def host_step(
    name: str,
    since: int,
    *,
    domain: str = "",
    random: bool = False,
    when: Callable[[Node], object] | None = None,
    counted_axes: PerNode[Sequence[int | None]] = (),
) -> Callable[[F], F]:
    """Register a function that runs on the host, and must not modify its inputs.

    It takes and gives arrays, lists for sequences and None for an empty optional. A graph
    attribute arrives as a Subgraph. A `random` one is never folded into a constant.

    With `when`, it stands beside the operator's lowering and takes only the nodes for which
    `when(node)` is true. That can look at the node's attributes, `fixed_scalars` and `text_inputs`.

    `counted_axes` has, for each output, the axis whose size data decides, or None.
    """
    traits = {"random": random, "when": when, "counted_axes": counted_axes}
    return register(name, since, domain=domain, on_host=True, **traits)


def register(name: str, since: int, *, domain: str = "", **traits: Any) -> Callable[[F], F]:
    """Register a function with any of an Implementation's traits, public or not."""
    domain = "" if domain == "ai.onnx" else domain

    def decorate(function: F) -> F:
        if not domains.is_built_in(_full_name(function)):
            _foreign.add((domain, name))
            domains.load(domain)  # so that a clash is the newcomer's error
        table = _EXCEPTIONS if traits.get("when") else _REGISTRY
        versions = table.setdefault((domain, name), {})
        # A notebook cell that is run again defines the same function again.
        if since in versions and _full_name(versions[since].function) != _full_name(function):
            taken_by = _full_name(versions[since].function)
            raise ValueError(f"version {since} of {name} is already registered, by {taken_by}")
        versions[since] = Implementation(function, since, **traits)
        return function

    return decorate


def same_as(name: str, version: int, domain: str) -> None:
    """Give a domain the standard operator of that name, as it is in that version."""
    domains.load("")
    standard = serving(_REGISTRY["", name], version)
    assert standard
    _REGISTRY[domain, name] = {1: dataclasses.replace(standard, since=1)}


def _full_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', function)}"


def has_foreign_versions() -> bool:
    """Whether any operator has been registered from outside this package."""
    return bool(_foreign)


def registered() -> Mapping[tuple[str, str], Mapping[int, Implementation]]:
    """The usual implementations, by domain and operator and then by first version."""
    domains.load_all()
    return _REGISTRY


def exceptions() -> Mapping[tuple[str, str], Mapping[int, Implementation]]:
    """The host steps that take only some of an operator's nodes, arranged like `registered`."""
    domains.load_all()
    return _EXCEPTIONS


def _load(node: Node) -> tuple[str, ...]:
    """Import whatever may implement the node, and say which plug-ins are broken."""
    domains.load(node.domain)
    return () if (node.domain, node.op_type) in _REGISTRY else plugins.load(node.domain)


def resolve(node: Node) -> Implementation:
    key, failures = (node.domain, node.op_type), _load(node)
    if isinstance(node, Inlined):
        return FORMS[node.form]
    if key not in _REGISTRY:
        reasons = "the operator is not implemented", *domains.advice(node.domain), *failures
        raise UnsupportedError("; ".join(reasons))
    schema = schemas.schema_at(*key, node.opset)
    if schema and (changed := schema.since_version) > REVIEWED_OPSETS.get(node.domain, changed):
        raise UnsupportedError(f"its definition changed in opset {changed}, after this release")
    # Optimisers write operators at opsets that predate them; those take the first version.
    version = max(node.opset, min(_REGISTRY[key]))
    exception = serving(_EXCEPTIONS.get(key, {}), version)
    if exception and exception.when:
        schemas.check_attribute_types(node, exception.signature)
        if exception.when(node):
            return exception
    usual = serving(_REGISTRY[key], version)
    assert usual
    if usual.measure and isinstance(node, Stage) and node.measures:
        return Implementation(usual.measure.function, usual.since, any_size=usual.any_size)
    return usual


def stages_of(node: Node) -> list[Node]:
    """The node itself, or its Stages if its operator has a Measure."""
    implementation = resolve(node)
    if implementation.parts and (parts := implementation.parts(node))[0] is not node:
        return [_stage(parts[0], node), *parts[1:]]
    if (measure := implementation.measure) is None:
        return [node]
    result = f"measure\0{node.outputs}" if measure.when(node) else ""
    stage = _stage(node, node)
    first = dataclasses.replace(stage, outputs=(result,), measures=True)
    second = dataclasses.replace(stage, inputs=(*node.inputs, result))
    return [first, second] if result else [second]


def _stage(node: Node, original: Node) -> Stage:
    fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(Node)}
    return Stage(**fields, original=original)


def serving(versions: Mapping[int, Implementation], version: int) -> Implementation | None:
    """The one of an operator's implementations whose run of versions includes `version`."""
    since = max((since for since in versions if since <= version), default=None)
    return None if since is None else versions[since]


def check_supported(graph: Graph) -> None:
    """Raise one error that lists every node that cannot run, in subgraphs too."""
    refusals = []
    misfit = None
    for node in graph.all_nodes():
        try:
            resolve(node).check(node)
        except UnsupportedError as error:
            refusals.append(f"\n  {node}: {error}")
        except ModelError as error:
            misfit = misfit or error
    if refusals:
        raise UnsupportedError("the model has nodes that are not supported:" + "".join(refusals))
    if misfit:
        raise misfit
