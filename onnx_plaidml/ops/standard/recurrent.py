"""RNN, GRU and LSTM: one product for the inputs of all steps, then one scan for both directions."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from onnx_plaidml import tile
from onnx_plaidml.ops.common.checks import require, require_one_of, require_rank, require_shape
from onnx_plaidml.ops.common.precision import require_float, widen
from onnx_plaidml.ops.registry import operator
from onnx_plaidml.ops.standard.gate_activations import GateActivation, gate_activations
from onnx_plaidml.ops.standard.gathering import sequence_lengths
from onnx_plaidml.tile import Index, Tensor

LSTM_ACTIVATIONS = ["Sigmoid", "Tanh", "Tanh"]
_Holding = Callable[[Tensor, Tensor], Tensor]
"""A new state where its sequence goes on, and else the old one."""
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@operator("RNN", since=1)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    layer = Layer(1, x, w, r, bias, lengths, direction, hidden_size, layout)
    (f,) = layer.activations(["Tanh"], activations, activation_alpha, activation_beta)

    def advance(from_x: list[Tensor], held: _Holding, h: Tensor) -> list[Tensor]:
        return [held(f(_clipped(from_x[0] + layer.from_state(h), clip)), h)]

    return layer.run(advance, layer.input_bias + layer.recurrent_bias, initial_h)


@operator("GRU", since=1)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    direction = "forward" if direction == "foward" else direction  # version 1's default
    layer = Layer(3, x, w, r, bias, lengths, direction, hidden_size, layout)
    f, g = layer.activations(["Sigmoid", "Tanh"], activations, activation_alpha, activation_beta)
    gate_weights = layer.r if linear_before_reset else tile.narrow(layer.r, 1, 0, 2 * layer.hidden)
    new_weights = tile.narrow(layer.r, 1, 2 * layer.hidden, layer.hidden)
    update_bias, reset_bias, new_bias = layer.gates(layer.recurrent_bias, 3)

    def advance(from_x: list[Tensor], held: _Holding, h: Tensor) -> list[Tensor]:
        product = _product(h, gate_weights)
        update, reset = (
            f(_clipped(a + b, clip))
            for a, b in zip(from_x[:2], layer.gates(product, 2), strict=True)
        )
        if linear_before_reset:
            from_h = reset * (layer.gates(product, 3)[2] + new_bias)
        else:
            from_h = _product(reset * h, new_weights) + new_bias
        return [held((1 - update) * g(_clipped(from_x[2] + from_h, clip)) + update * h, h)]

    early_bias = tile.concat(
        [update_bias, reset_bias, tile.zeros(new_bias.shape, new_bias.dtype)], 2
    )
    return layer.run(advance, layer.input_bias + early_bias, initial_h)


@operator("LSTM", since=1)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    layer = Layer(4, x, w, r, bias, lengths, direction, hidden_size, layout)
    functions = layer.activations(LSTM_ACTIVATIONS, activations, activation_alpha, activation_beta)
    return run_lstm(layer, functions, initial_h, initial_c, peepholes, clip, input_forget)


def run_lstm(
    layer: "Layer",
    functions: Sequence[Callable[[Tensor], Tensor]],
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    clip: float | None,
    input_forget: int,
) -> list[Tensor]:
    f, g, squash = functions
    peeks = [] if peepholes is None else layer.gates(layer.per_unit("P", peepholes, 3), 3)

    def advance(from_x: list[Tensor], held: _Holding, h: Tensor, c: Tensor) -> list[Tensor]:
        sums = [a + b for a, b in zip(from_x, layer.gates(layer.from_state(h), 4), strict=True)]

        def gate(number: int, cell: Tensor) -> Tensor:
            return f(_clipped(sums[number] + peeks[number] * cell if peeks else sums[number], clip))

        admit = gate(0, c)
        keep = 1 - admit if input_forget else gate(2, c)
        c = held(keep * c + admit * g(_clipped(sums[3], clip)), c)
        return [held(gate(1, c) * squash(c), h), c]

    return layer.run(advance, layer.input_bias + layer.recurrent_bias, initial_h, initial_c)


class Layer:
    """What the three operators share. Inside a step, tensors are [direction, batch, unit]."""

    def __init__(
        self,
        gate_count: int,
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
        direction: str,
        hidden_size: int | None,
        layout: int,
    ) -> None:
        require_one_of("direction", direction, _BACKWARD)
        require_one_of("layout", layout, (0, 1))
        require_float(x)
        require_rank("X", x, 3)
        require_rank("R", r, 3)
        self._backward, self._batch_first, self._dtype = _BACKWARD[direction], layout, x.dtype
        self._x = widen(self._as_laid_out(x))
        self._steps, self._batch, features = self._x.shape
        self._directions, self._gate_count = len(self._backward), gate_count
        self.hidden = r.shape[2] if hidden_size is None else hidden_size
        units = gate_count * self.hidden
        require_shape("W", w, (self._directions, units, features))
        require_shape("R", r, (self._directions, units, self.hidden))
        self._w, self.r = widen(w), widen(r)
        bias = tile.zeros((self._directions, 2 * units), x.dtype) if bias is None else bias
        both = self.per_unit("B", bias, 2 * gate_count)
        self.input_bias, self.recurrent_bias = (
            tile.narrow(both, 2, n * units, units) for n in (0, 1)
        )
        self._lengths = None if lengths is None else self._checked_lengths(lengths)

    def per_unit(self, name: str, x: Tensor, gate_count: int) -> Tensor:
        require_shape(name, x, (self._directions, gate_count * self.hidden))
        return tile.reshape(widen(x), (self._directions, 1, x.shape[1]))

    def gates(self, x: Tensor, count: int) -> list[Tensor]:
        return [self._gate(x, n) for n in range(count)]

    def activations(
        self, defaults: list[str], names: Sequence[str], *parameters: Sequence[float]
    ) -> list[Callable[[Tensor], Tensor]]:
        """One function for each of `defaults`, which treats each direction in its own way."""
        count = len(defaults)
        # RNN's schema lists an activation for a second direction even where there is none.
        fits = len(names) in (0, count * self._directions, count * 2)
        require(fits, f"activations has {len(names)} entries; expected {count * self._directions}")
        functions = gate_activations(names or defaults * 2, *parameters)
        forward, last = functions[:count], functions[(self._directions - 1) * count :]
        pairs = zip(forward, last, strict=False)
        return [a if a == b else functools.partial(_by_direction, a, b) for a, b in pairs]

    def from_input(self, x: Tensor) -> Tensor:
        """X W for all steps, as [step, direction, batch, unit]."""
        t, n, k = tile.indexes("x", x.shape)
        d, u = Index("d", self._directions), Index("u", self._w.shape[1])
        return tile.sum_over((t, d, n, u), x[t, n, k] * self._w[d, u, k])

    def from_state(self, h: Tensor) -> Tensor:
        return _product(h, self.r)

    def run(
        self, advance: Callable[..., list[Tensor]], bias: Tensor, *initial: Tensor | None
    ) -> list[Tensor]:
        """Y and the last states, from `states = advance(gates of X W + bias, held, *states)`."""
        inputs = self._in_turn(self.from_input(self._x) + bias)
        live = self._live()
        live_in_turn = None if live is None else self._in_turn(live)

        def step(number: Tensor, *states: Tensor) -> tile.Trip:
            # Each gate looks the step up for itself, so that there is no shared row to store.
            from_x = [self._gate(tile.take(inputs, number, 0), n) for n in range(self._gate_count)]
            after = advance(from_x, functools.partial(_held, live_in_turn, number), *states)
            return tile.Trip(after, after[:1])

        repeated = tile.repeat(self._steps, list(map(self._state, initial)), step)
        y, last = self._in_turn(repeated.stacks[0]), repeated.states
        if self._lengths is not None:
            # As in onnxruntime, a sequence of no steps has last states of 0.
            y, last = tile.where(live, y, 0), [tile.where(self._lengths > 0, x, 0) for x in last]
        y = tile.move_axis(y, 2, 0) if self._batch_first else y
        results = y, *map(self._as_laid_out, last)
        return [tile.demote(result, self._dtype) for result in results]

    def _gate(self, x: Tensor, number: int) -> Tensor:
        return tile.narrow(x, 2, number * self.hidden, self.hidden)

    def _as_laid_out(self, x: Tensor) -> Tensor:
        """Between the node's layout and ours, either way."""
        return tile.move_axis(x, 1, 0) if self._batch_first else x

    def _state(self, given: Tensor | None) -> Tensor:
        shape = self._directions, self._batch, self.hidden
        if given is None:
            return tile.zeros(shape, self._x.dtype)
        order = (1, 0, 2) if self._batch_first else (0, 1, 2)
        require_shape("an initial state", given, [shape[axis] for axis in order])
        return widen(self._as_laid_out(given))

    def _checked_lengths(self, lengths: Tensor) -> Tensor:
        return tile.along(sequence_lengths(lengths, self._batch, self._steps), 1, 3)

    def _live(self) -> Tensor | None:
        """Whether each step is within each sequence."""
        if self._lengths is None:
            return None
        live = tile.along(tile.iota(self._steps, self._lengths.dtype), 0, 4) < self._lengths
        return tile.broadcast_to(live, (self._steps, self._directions, self._batch, 1))

    def _in_turn(self, x: Tensor) -> Tensor:
        """Between the order of time and the order in which each direction steps, either way."""
        parts = [tile.narrow(x, 1, n, 1) for n in range(self._directions)]
        if self._backward[-1]:
            parts[-1] = tile.narrow(parts[-1], 0, self._steps - 1, self._steps, -1)
        return tile.concat(parts, 1)


def _held(live: Tensor | None, step: Tensor, new: Tensor, old: Tensor) -> Tensor:
    if live is None:
        return new
    # Looked up for each unit, so that there is no row of flags to store.
    d, n, u = tile.indexes("i", new.shape)
    return tile.where(tile.gather((d, n, u), live, (step[()], d, n, 0)), new, old)


def _product(h: Tensor, weights: Tensor) -> Tensor:
    d, n, k = tile.indexes("h", h.shape)
    u = Index("u", weights.shape[1])
    return tile.sum_over((d, n, u), h[d, n, k] * weights[d, u, k])


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    require(limit is None or limit >= 0, f"clip is {limit}; it cannot be negative")
    return x if limit is None else tile.clamp(x, -limit, limit)


def _by_direction(forward: GateActivation, backward: GateActivation, x: Tensor) -> Tensor:
    is_forward = tile.constant(np.array([True, False]).reshape(2, 1, 1))
    return tile.where(is_forward, forward(x), backward(x))
