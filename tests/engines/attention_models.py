"""Seeded attentions, as the exporters spell them."""

import dataclasses

import numpy as np

from tests.support import ints, parse

SPELLINGS = ("operator", "matmul", "einsum")
MASKS = ("none", "causal", "window", "padding", "bias")


@dataclasses.dataclass(frozen=True)
class Case:
    """Inputs are [batch, token, head, channel], as projections leave them."""

    spelling: str = "matmul"
    mask: str = "none"
    hiding: float | None = -np.inf
    """What a mask adds. None selects instead."""
    scaled: str = "scores"
    batch: int = 1
    groups: int = 2
    members: int = 1
    rows: int = 20
    keys: int = 20
    channels: int = 16
    columns: int = 16
    dtype: type = np.float32
    clears_nan: bool = False
    is_open: bool = False

    def model(self):
        kind, constants = {np.float32: "float", np.float16: "float16"}[self.dtype], {}
        b, s, t = ("B", "S", "T") if self.is_open else (self.batch, self.rows, self.keys)
        heads, text = self.groups * self.members, []
        inputs = [
            f"{kind}[{b}, {s}, {heads}, {self.channels}] q",
            f"{kind}[{b}, {t}, {self.groups}, {self.channels}] k",
            f"{kind}[{b}, {t}, {self.groups}, {self.columns}] v",
        ]
        text += [f"{x}t = Transpose<perm = [0, 2, 1, 3]>({x})" for x in "qkv"]
        if self.mask == "bias":
            inputs.append(f"{kind}[1, {heads}, {s}, {t}] added")
        elif self.mask == "padding":
            inputs.append(f"bool[{b}, 1, 1, {t}] seen")
        elif self.mask != "none":
            text.append(_POSITIONS)
            constants |= {"zero": np.int64(0), "one": np.int64(1), "last": ints(1)}
            constants |= {"reach": np.int64(9 if self.mask == "window" else 2**30)}
        if self.mask not in ("none", "bias") and self.hiding is not None:
            constants |= {"nothing": self.dtype(0), "hiding": self.dtype(self.hiding)}
            text.append("added = Where(seen, nothing, hiding)")
        text += self._operator() if self.spelling == "operator" else self._steps(constants)
        text.append("y = Transpose<perm = [0, 2, 1, 3]>(mixed)")
        graph = f"g ({', '.join(inputs)}) => ({kind}[?, ?, ?, ?] y) {{ {' '.join(text)} }}"
        return parse(graph, 23, **{name: np.asarray(x) for name, x in constants.items()})

    def feeds(self, seed=0):
        rng, heads = np.random.default_rng(seed), self.groups * self.members
        shapes = {
            "q": (self.batch, self.rows, heads, self.channels),
            "k": (self.batch, self.keys, self.groups, self.channels),
            "v": (self.batch, self.keys, self.groups, self.columns),
        }
        if self.mask == "bias":
            shapes["added"] = (1, heads, self.rows, self.keys)
        feeds = {name: rng.standard_normal(s).astype(self.dtype) for name, s in shapes.items()}
        if self.mask == "padding":
            lengths = rng.integers(1, self.keys + 1, (self.batch, 1, 1, 1))
            feeds["seen"] = np.arange(self.keys) < lengths
        return feeds

    def truth(self, feeds):
        """In float64."""
        q, k, v = (feeds[x].astype(np.float64) for x in "qkv")
        k, v = (np.repeat(x, self.members, 2) for x in (k, v))
        scores = np.einsum("bshc,bthc->bhst", q, k) / np.sqrt(self.channels) + feeds.get("added", 0)
        behind = np.arange(self.keys - self.rows, self.keys)[:, None] - np.arange(self.keys)
        seen = {"causal": behind >= 0, "window": (behind >= 0) & (behind < 9)}.get(self.mask, True)
        seen = feeds.get("seen", seen)
        hidden = -np.inf if self.hiding is None else scores + self.hiding
        scores = np.where(seen, scores, hidden)
        with np.errstate(invalid="ignore"):
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            weights /= weights.sum(-1, keepdims=True)
            if self.clears_nan or self.spelling == "operator":
                weights[np.isneginf(scores).all(-1)] = 0
            return np.einsum("bhst,bthc->bshc", weights, v).astype(self.dtype)

    def _operator(self):
        mask = "added" if self.mask == "bias" or self.hiding is not None else "seen"
        return [f"mixed = Attention(qt, kt, vt{'' if self.mask == 'none' else ', ' + mask})"]

    def _steps(self, constants):
        text, heads = [], self.groups * self.members
        for x, width in ("k", self.channels), ("v", self.columns):
            if self.members == 1:
                text.append(f"{x}r = Identity({x}t)")
                continue
            constants |= {"two": ints(2), "copies": ints(1, 1, self.members, 1, 1)}
            constants[f"{x}shape"] = ints(0, heads, -1, width)
            text.append(f"{x}u = Unsqueeze({x}t, two) {x}e = Expand({x}u, copies)")
            text.append(f"{x}r = Reshape({x}e, {x}shape)")
        power = {"scores": 0.5, "queries": -0.5, "both": -0.25}[self.scaled]
        constants["scale"] = self.dtype(self.channels**power)
        text.append("qs = Identity(qt)" if self.scaled == "scores" else "qs = Mul(qt, scale)")
        text.append("ks = Mul(kr, scale)" if self.scaled == "both" else "ks = Identity(kr)")
        if self.spelling == "einsum":
            text.append('p = Einsum<equation = "bhsc,bhtc->bhst">(qs, ks)')
        else:
            text.append("kk = Transpose<perm = [0, 1, 3, 2]>(ks) p = MatMul(qs, kk)")
        text.append("s = Div(p, scale)" if self.scaled == "scores" else "s = Identity(p)")
        if self.mask == "none":
            text.append("m = Identity(s)")
        elif self.mask == "bias" or self.hiding is not None:
            text.append("m = Add(s, added)")
        else:
            constants["never"] = self.dtype(-np.inf)
            text.append("m = Where(seen, s, never)")
        back = 10 if self.dtype == np.float16 else 1
        text.append(f"f = Cast<to = 1>(m) e = Softmax(f) w = Cast<to = {back}>(e)")
        if self.clears_nan:
            constants["nothing"] = self.dtype(0)
            text.append("lost = IsNaN(w) kept = Where(lost, nothing, w)")
        else:
            text.append("kept = Identity(w)")
        if self.spelling == "einsum":
            return [*text, 'mixed = Einsum<equation = "bhst,bhtc->bhsc">(kept, vr)']
        return [*text, "mixed = MatMul(kept, vr)"]


_POSITIONS = """
    qshape = Shape(q) rows = Gather(qshape, one) kshapes = Shape(k) keys = Gather(kshapes, one)
    past = Sub(keys, rows) own = Range(past, keys, one) down = Unsqueeze(own, last)
    along = Range(zero, keys, one) behind = Sub(down, along)
    earlier = GreaterOrEqual(behind, zero) near = Less(behind, reach) seen = And(earlier, near)
"""


def random_case(rng, longest=300):
    def pick(*options):
        return options[rng.integers(len(options))]

    keys = int(pick(rng.integers(2, 40), rng.integers(40, longest)))
    channels = pick(3, 8, 16, 20, 32, 64, 80)
    return Case(
        spelling=pick(*SPELLINGS),
        mask=pick(*MASKS),
        hiding=pick(-np.inf, -10000.0, None),
        scaled=pick("scores", "queries", "both"),
        batch=pick(1, 1, 2),
        groups=pick(1, 2),
        members=pick(1, 1, 3),
        rows=min(keys, longest // 2, pick(1, 1, 3, 17, keys, keys)),
        keys=keys,
        channels=channels,
        columns=pick(channels, channels, 5, 6, 136),
        dtype=pick(np.float32, np.float32, np.float16),
        clears_nan=pick(False, True),
        is_open=pick(False, True),
    )
