"""The activations that a recurrent operator names in its attributes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import require_one_of
from onnx_plaidml.ops.standard import activations
from onnx_plaidml.tile import Tensor

_FORMULAS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (tile.tanh, ()),
    "sigmoid": (activations.sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (activations.softplus, ()),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "elu": (activations.elu, (1,)),
    "thresholdedrelu": (lambda x, alpha: tile.where(x >= alpha, x, 0), (1,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "scaledtanh": (lambda x, alpha, beta: tile.tanh(x * beta) * alpha, (1, 1)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
}
"""Each formula, and the defaults for as many of alpha and beta as it takes."""


@dataclass(frozen=True)
class GateActivation:
    formula: Callable[..., Tensor]
    parameters: dict[str, float]

    def __call__(self, x: Tensor) -> Tensor:
        return self.formula(x, **self.parameters)


def gate_activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[GateActivation]:
    """An activation uses up an alpha or a beta only if its formula has one."""
    supplies = {"alpha": iter(alphas), "beta": iter(betas)}
    result = []
    for name in names:
        require_one_of("an activation", name.lower(), _FORMULAS)
        formula, defaults = _FORMULAS[name.lower()]
        pairs = zip(supplies, defaults, strict=False)
        result.append(GateActivation(formula, {k: next(supplies[k], value) for k, value in pairs}))
    return result
