"""Seeded damage to a valid model: to its structure, to its bytes, or to both."""

import math
import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

SMALL = (-3, -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 17, 33, 65, 255, 256)
HUGE = (10**5, 2**24 + 1, 2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1)
EXTREME = (*HUGE, *(-number for number in HUGE), -(2**63))
REALS = (0.0, -0.0, 0.25, 0.5, 1.0, -1.0, 1.5, 2.0, 3.0, 1e-7, 1e-42, 1e5, 1e10, -1e10, 3e38)
NON_FINITE = (math.inf, -math.inf, math.nan)
ELEMENT_TYPES = sorted(helper.get_all_tensor_dtypes())
SCHEMAS = sorted(
    (schema for schema in onnx.defs.get_all_schemas() if not schema.domain), key=lambda s: s.name
)
_WORDS = """
    SAME_UPPER SAME_LOWER VALID NOTSET linear nearest cubic reflect edge wrap constant border
    reflection align_corners asymmetric tf_crop_and_resize half_pixel_symmetric not_larger floor
    ceil add mul max min mean sum none bidirectional reverse Relu Affine CRD LEFT circular tanh
    IDF LOWER BGR ij,jk ...i->i... ii->i ( INT8 STRING gguf:q4_0 gguf:iq2_xs 1.5 nan
"""
WORDS = (b"", b"\0", b"\xff\xfe", b"%s{0}*/\n", b"a" * 300, *map(str.encode, _WORDS.split()))


class Mutant(NamedTuple):
    data: bytes
    feeds: dict
    history: list[str]
    """The original's name, and what was done to it."""


def mutant(seed, families):
    """Consecutive seeds take the families in turn."""
    rng = random.Random(seed)
    original = rng.choice(families[seed % len(families)])
    draft = _Draft(original, rng)
    damages_bytes = rng.random() < 0.2
    with np.errstate(all="ignore"):
        for _ in range(rng.choice((0, 0, 1) if damages_bytes else (1, 1, 1, 2, 2, 3))):
            draft.mutate()
    data, feeds = draft.finish()
    if damages_bytes:
        donor = rng.choice(rng.choice(families)).model.SerializeToString()
        data = _damaged(data, donor, rng, draft.history)
    return Mutant(data, feeds, draft.history)


def _damaged(data, donor, rng, history):
    data, kind = bytearray(data), rng.choice(("flip", "flip", "set", "set", "cut", "splice"))
    history.append(f"{kind} bytes")
    for _ in range(rng.choice((1, 1, 2, 4))):
        # Nodes and attributes come first in a file, and mere weights after them.
        at = rng.randrange(min(len(data), rng.choice((200, len(data)))))
        if kind == "flip":
            data[at] ^= 1 << rng.randrange(8)
        elif kind == "set":
            data[at] = rng.choice((0, 1, 2, 7, 0x7F, 0x80, 0xFF, rng.randrange(256)))
        elif kind == "cut":
            return bytes(data[:at] + data[at + rng.choice((1, 8, len(data))) :])
        else:  # protobuf merges two messages that follow each other
            start, length = rng.randrange(len(donor)), rng.randrange(1, 40)
            spliced = data[:at] + donor[start : start + length] + data[at + length :]
            return bytes(rng.choice((spliced, data + donor)))
    return bytes(data)


class _Draft:
    """A model under change. Each mutation is a method, which returns False if it does not apply."""

    def __init__(self, original, rng):
        self.rng, self.history = rng, [original.name]
        self.model = onnx.ModelProto.FromString(original.model.SerializeToString())
        self.graph = self.model.graph
        self.feeds = dict(original.feeds)

    def mutate(self):
        weights = {
            self.attribute_value: 20,
            self.new_attribute: 14,
            self.attribute_kind: 2,
            self.drop_attribute: 2,
            self.contents: 20,
            self.sizes: 16,
            self.element_type: 9,
            self.tensor_header: 2,
            self.opset: 5,
            self.operator: 4,
            self.inputs: 6,
            self.outputs: 3,
            self.nodes: 2,
            self.declaration: 3,
            self.sparse_weight: 1,
            self.wrap_in_function: 2,
            self.wrap_in_branch: 2,
        }
        while True:
            [mutation] = self.rng.choices(list(weights), list(weights.values()))
            if mutation() is not False:
                return self.history.append(mutation.__name__)

    def finish(self):
        """The file, with some of the feeds frozen into it as weights, and the other feeds."""
        share = self.rng.choice((0, 0, 0.5, 0.5, 1))
        for position, info in reversed(list(enumerate(self.graph.input))):
            if isinstance(self.feeds.get(info.name), np.ndarray) and self.rng.random() < share:
                weight = numpy_helper.from_array(self.feeds.pop(info.name), info.name)
                self.graph.initializer.append(weight)
                del self.graph.input[position]
        return self.model.SerializeToString(), self.feeds

    def attribute_value(self):
        if not (attribute := self._any(a for node in self._nodes() for a in node.attribute)):
            return False
        return self._vary(attribute)

    def new_attribute(self):
        node = self._any(self._nodes())
        opsets = (i.version for i in self.model.opset_import if node and i.domain == node.domain)
        try:
            schema = onnx.defs.get_schema(node.op_type, max(opsets), node.domain)
        except (onnx.defs.SchemaError, AttributeError, TypeError, ValueError):
            return False
        if not (name := self._any(sorted(schema.attributes.keys() - _names(node.attribute)))):
            return False
        attribute = node.attribute.add(name=name, type=int(schema.attributes[name].type))
        if attribute.type == AttributeProto.INTS:  # as long as a list for each spatial axis, or not
            rank = max(
                (v.ndim for v in self.feeds.values() if isinstance(v, np.ndarray)), default=3
            )
            count = max(rank - 2, 1) * (2 if name == "pads" else 1)
            attribute.ints[:] = [self.rng.choice((1, 1, 2, 3)) for _ in range(count)]
        self._vary(attribute)
        return True

    def attribute_kind(self):
        if not (attribute := self._any(a for node in self._nodes() for a in node.attribute)):
            return False
        tensor, graph = numpy_helper.from_array(np.float32([1, 2])), onnx.GraphProto(name="g")
        value = self.rng.choice(
            (1, 0.5, "a", [1, 2], [0.5], ["a"], tensor, [tensor], graph, [graph])
        )
        attribute.CopyFrom(helper.make_attribute(attribute.name, value))
        if self.rng.random() < 0.3:
            attribute.type = self.rng.choice(AttributeProto.AttributeType.values())
        return True

    def drop_attribute(self):
        if not (node := self._any(node for node in self._nodes() if node.attribute)):
            return False
        del node.attribute[self.rng.randrange(len(node.attribute))]
        return True

    def contents(self):
        def change(array):
            cells = array.flatten()
            for _ in range(self.rng.choice((1, 1, 2, 4)) if cells.size else 0):
                if array.dtype == object:
                    value = self.rng.choice(WORDS).decode(errors="replace")
                else:
                    number = self._real() if "float" in array.dtype.name else self._integer()
                    value = np.array(number).astype(array.dtype)
                cells[self.rng.randrange(cells.size)] = value
            return cells.reshape(array.shape)

        # Shapes, axes, pads and scales are short.
        return self._change_tensor(change, weight=lambda array: 4 if array.size <= 8 else 1)

    def sizes(self):
        def change(array):
            shape = self._listed(array.shape, lambda: self.rng.choice((0, 1, 1, 2, 3, 5, 8)))
            if self.rng.random() < 0.1:
                shape = self.rng.choice(
                    ([], [1] * 12 + shape, shape + [1] * 27, [2**40, *shape, 0])
                )
            return _resized(array, shape[:32]) if math.prod(shape) < 10**5 else array

        return self._change_tensor(change) if self.rng.random() < 0.75 else self._resize_all()

    def element_type(self):
        dtype = helper.tensor_dtype_to_np_dtype(self.rng.choice(ELEMENT_TYPES))
        if self.rng.random() < 0.5:
            return self._change_tensor(lambda array: _converted(array, dtype))
        # Operands mostly have to agree, so this changes all of one type.
        if not (first := self._any(self._tensors())):
            return False
        for array, store in self._tensors():
            if array.dtype == first[0].dtype:
                store(_converted(array, dtype))
        return True

    def tensor_header(self):
        if not (tensor := self._any(self._stored())):
            return False
        if self.rng.random() < 0.5:
            tensor.dims[:] = self._listed(tensor.dims, self._integer)
        else:
            tensor.data_type = self.rng.choice((-1, 0, 99, *ELEMENT_TYPES))
        return True

    def opset(self):
        if not (entry := self._any(self.model.opset_import)):
            return False
        entry.version = self.rng.randrange(1, 32) if self.rng.random() < 0.9 else self._integer()
        if self.rng.random() < 0.1:
            self.model.ir_version = self._integer()
        return True

    def operator(self):
        if not (node := self._any(self._nodes())):
            return False
        fitting = [s for s in SCHEMAS if s.min_input <= len(node.input) <= s.max_input]
        schema = self.rng.choice(fitting if self.rng.random() < 0.9 else SCHEMAS)
        node.op_type = schema.name
        kept = [attribute for attribute in node.attribute if attribute.name in schema.attributes]
        del node.attribute[:]
        node.attribute.extend(kept)
        return True

    def inputs(self):
        if not (node := self._any(self._nodes())):
            return False
        names = ["", "undefined", *node.input, *self.feeds, *self._any(self._nodes()).output]
        node.input[:] = self._listed(node.input, lambda: self.rng.choice(names))
        return True

    def outputs(self):
        if not (node := self._any(self._nodes())):
            return False
        extra = f"extra{len(self.history)}"
        node.output[:] = self._listed(node.output, lambda: self.rng.choice(("", extra, extra)))
        if extra in node.output:
            self.graph.output.add(name=extra)
        return True

    def nodes(self):
        body = self.rng.choice(self._bodies())
        if not body.node:
            return False
        changed = self._listed(body.node, lambda: self._any(self._nodes()))
        copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in changed]
        del body.node[:]
        body.node.extend(copies)
        return True

    def declaration(self):
        graph = self._any(body for body in self._bodies() if isinstance(body, onnx.GraphProto))
        if not (infos := self.rng.choice((graph.input, graph.output))):
            return False
        position = self.rng.randrange(len(infos))
        kind = infos[position].type.tensor_type
        match self.rng.randrange(6):
            case 0:
                del infos[position]
            case 1:
                infos.append(infos[position])
            case 2:
                infos[position].ClearField("type")
            case 3:
                kind.elem_type = self.rng.choice((0, 99, *ELEMENT_TYPES))
            case 4:
                kind.ClearField("shape")
            case _:
                (self._any(kind.shape.dim) or kind.shape.dim.add()).dim_value = self._integer()
        return True

    def sparse_weight(self):
        arrays = [name for name, value in self.feeds.items() if isinstance(value, np.ndarray)]
        if not (info := self._any(info for info in self.graph.input if info.name in arrays)):
            return False
        array = self.feeds.pop(info.name)
        cells = np.array([self.rng.choice((0, 0, 1, self._integer()))], np.int64)
        sparse = self.graph.sparse_initializer.add(dims=array.shape)
        sparse.values.CopyFrom(numpy_helper.from_array(array.ravel()[:1], info.name))
        sparse.indices.CopyFrom(numpy_helper.from_array(cells))
        if self.rng.random() < 0.5:
            sparse.dims[:] = self._listed(sparse.dims, self._integer)
        self.graph.input.remove(info)
        return True

    def wrap_in_function(self):
        """Move all nodes into a function, which takes one of their attributes from its call."""
        inputs = sorted(_names(self.graph.input) | _names(self.graph.initializer))
        outputs = [info.name for info in self.graph.output]
        name = self.rng.choice(("Inner", "Outer"))
        function = helper.make_function(
            "local", name, inputs, outputs, self.graph.node, self.model.opset_import, ["given"]
        )
        call = helper.make_node(name, inputs, outputs, domain="local")
        if attribute := self._any(a for node in function.node for a in node.attribute):
            call.attribute.append(attribute)
            call.attribute[0].name = attribute.ref_attr_name = "given"
        self.model.functions.append(function)
        self.model.opset_import.add(domain="local", version=1)
        del self.graph.node[:]
        self.graph.node.append(call)
        self.mutate()
        return True

    def wrap_in_branch(self):
        outputs = [info.name for info in self.graph.output]
        body = helper.make_graph(self.graph.node, "body", [], self.graph.output)
        flag = f"flag{len(self.history)}"
        del self.graph.node[:]
        self.graph.node.append(
            helper.make_node("If", [flag], outputs, then_branch=body, else_branch=body)
        )
        self.graph.input.add(name=flag)
        self.feeds[flag] = np.array(True)
        self.mutate()
        return True

    def _vary(self, attribute):
        rng = self.rng
        match attribute.type:
            case AttributeProto.INT:
                is_type = any(word in attribute.name for word in ("type", "precision"))
                names_a_type = (is_type or attribute.name == "to") and rng.random() < 0.8
                if attribute.i in (0, 1) and rng.random() < 0.3:
                    attribute.i = 1 - attribute.i
                    return True
                attribute.i = rng.choice(ELEMENT_TYPES) if names_a_type else self._integer()
            case AttributeProto.FLOAT:
                attribute.f = self._real()
            case AttributeProto.STRING:
                at = rng.randrange(len(attribute.s) + 1)
                edited = attribute.s[:at] + rng.choice((b"", b",", b"i")) + attribute.s[at + 1 :]
                attribute.s = rng.choice((edited, rng.choice(WORDS), rng.choice(WORDS)))
            case AttributeProto.INTS:
                attribute.ints[:] = self._listed(attribute.ints, self._integer)
            case AttributeProto.FLOATS:
                attribute.floats[:] = self._listed(attribute.floats, self._real)
            case AttributeProto.STRINGS:
                attribute.strings[:] = self._listed(attribute.strings, lambda: rng.choice(WORDS))
            case _:
                return False
        return True

    def _listed(self, items, new):
        """The items with one or more replaced, dropped, added, repeated or swapped."""
        items, rng = list(items), self.rng
        if not items:
            return [new()]
        at, other = rng.randrange(len(items)), rng.randrange(len(items))
        match rng.randrange(12):
            case 0:
                del items[at]
            case 1:
                items.insert(at + rng.randrange(2), new())
            case 2:
                items.insert(at, items[other])
            case 3:
                items[at], items[other] = items[other], items[at]
            case 4:
                items = [new()] * rng.choice((0, len(items), len(items)))
            case _:
                items[at] = new()
        return items

    def _integer(self):
        return self.rng.choice(SMALL if self.rng.random() < 0.65 else EXTREME)

    def _real(self):
        return self.rng.choice(REALS if self.rng.random() < 0.8 else NON_FINITE)

    def _resize_all(self):
        """Give every axis of one size another size, so that the operands still agree."""
        if (old := self._any(n for array, _ in self._tensors() for n in array.shape)) is None:
            return False
        new = self.rng.choice((0, 0, 1, 1, 2, 7, 17))
        for array, store in self._tensors():
            shape = [new if size == old else size for size in array.shape]
            if math.prod(shape) < 10**5:
                store(_resized(array, shape))
        return True

    def _change_tensor(self, change, weight=lambda array: 1):
        if not (tensors := self._tensors()):
            return False
        [(array, store)] = self.rng.choices(tensors, [weight(array) for array, _ in tensors])
        store(change(array))
        return True

    def _tensors(self):
        """Each feed and readable constant, and a function that replaces it."""
        found = []
        for info in self.graph.input:
            if isinstance(self.feeds.get(info.name), np.ndarray):
                found.append((self.feeds[info.name], lambda a, info=info: self._feed(info, a)))
        for tensor in self._stored():
            try:
                array = numpy_helper.to_array(tensor)
            except (ValueError, TypeError, KeyError, MemoryError, OverflowError):
                continue
            found.append(
                (array, lambda a, t=tensor: t.CopyFrom(numpy_helper.from_array(a, t.name)))
            )
        return found

    def _feed(self, info, array):
        self.feeds[info.name] = array
        shape = array.shape if self.rng.random() < 0.7 else [None] * array.ndim
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        info.type.CopyFrom(helper.make_tensor_type_proto(element_type, shape))

    def _stored(self):
        graphs = [body for body in self._bodies() if isinstance(body, onnx.GraphProto)]
        held = [a.t for node in self._nodes() for a in node.attribute if a.HasField("t")]
        return [*(tensor for graph in graphs for tensor in graph.initializer), *held]

    def _bodies(self):
        bodies = [self.graph, *self.model.functions]
        for body in bodies:  # the list grows while it is read
            bodies += [a.g for node in body.node for a in node.attribute if a.HasField("g")]
        return bodies

    def _nodes(self):
        return [node for body in self._bodies() for node in body.node]

    def _any(self, items):
        items = list(items)
        return self.rng.choice(items) if items else None


def _names(protos):
    return {proto.name for proto in protos}


def _resized(array, shape):
    if math.prod(size or 1 for size in shape) >= 2**58:  # too much for NumPy, even if it is empty
        return array
    cells = array.ravel() if array.size else _converted(np.ones(1), array.dtype)
    return np.resize(cells, math.prod(shape)).reshape(shape)


def _converted(array, dtype):
    if dtype.kind == "O":
        return np.array([str(cell) for cell in array.flat], object).reshape(array.shape)
    numbers = np.ones(array.shape) if array.dtype.kind in "Oc" else array.astype(np.float64)
    return numbers.astype(dtype)
