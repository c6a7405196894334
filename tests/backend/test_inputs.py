import array

import ml_dtypes
import numpy as np
import pytest

from onnx_plaidml import InputError, backend, graph
from onnx_plaidml.backend.pinning import pinned
from onnx_plaidml.backend.random_inputs import implied_shapes, random_inputs
from tests.support import assert_close, parse, random

SUM = parse("g (float[n, 3] x, float[n, 3] z) => (float[n, 3] y) { y = Add(x, z) }")


def negation(signature):
    return backend.prepare(parse(f"g ({signature} x) => (y) {{ y = Neg(x) }}"), engine="numpy")


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


class Capsule:
    """A tensor of a library that speaks only DLPack."""

    def __init__(self, x):
        self.x = x

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.x.__dlpack_device__()


class Tracked:
    """Like a PyTorch tensor, which hands nothing over while it tracks gradients."""

    def __init__(self, x, dtype="torch.float32", tracks=True):
        self.x, self.dtype, self.tracks = x, dtype, tracks

    def detach(self):
        return Tracked(self.x, self.dtype, tracks=False)

    def float(self):
        return Tracked(self.x, tracks=self.tracks)

    def __array__(self, dtype=None, copy=None):
        if self.tracks or self.dtype != "torch.float32":
            raise RuntimeError("cannot convert")
        return self.x


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, 1)[:, ::2],
    "backward": lambda x: x[::-1].copy()[::-1],
    "read-only": read_only,
    "misaligned": misaligned,
    "big-endian": lambda x: x.astype(">f4"),
    "big-endian float64": lambda x: x.astype(">f8"),
    "float64": lambda x: x.astype(np.float64),
    "objects": lambda x: x.astype(object),
    "unmasked": np.ma.masked_invalid,
    "lists": np.ndarray.tolist,
    "rows": tuple,
    "memoryview": memoryview,
    "dlpack": Capsule,
    "tracked": Tracked,
}


@pytest.mark.parametrize("rows", [2, 30_000])  # a CPU device reads a large input in place
def test_other_forms_of_an_input_give_the_same_result(engine, rows):
    x, rep = random(rows, 3), backend.prepare(SUM, engine=engine)
    for name, form in FORMS.items():
        [y] = rep.run([form(x), x])
        assert (y.dtype, y.tobytes()) == (x.dtype, (x + x).tobytes()), name
    assert_close(rep.run([np.broadcast_to(x[0], x.shape), x]), [x[0] + x], 0)


def test_tensors_of_pytorch():
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0).reshape(3, 2).T
    for form in (x, x.clone().requires_grad_(), x.double(), x.half(), x.bfloat16()):
        assert_close(negation("float[2, 3]").run(form), [-x.numpy()], 0)


@pytest.mark.parametrize(
    ("signature", "given", "expected"),
    [
        ("float", np.float64(1.5), np.float32(-1.5)),
        ("float", 1.5, np.float32(-1.5)),
        ("float", [2], np.float32(-2)),
        ("int64", np.int32(7), np.int64(-7)),
        ("int64[2]", np.int32([1, -2]), np.int64([-1, 2])),
        ("int64[2]", np.array([2**60 + 1, 3], ">i8"), np.int64([-(2**60) - 1, -3])),
        ("int32[2]", np.int64([1, -2]), np.int32([-1, 2])),
        ("int64[2]", array.array("h", [1, 2]), np.int64([-1, -2])),
        ("int64[n]", [[]], np.int64([])),
        ("int64[n, 2]", [[1, 2]], np.int64([[-1, -2]])),
        ("int64[n, 2]", [[1, 2], [3, 4]], np.int64([[-1, -2], [-3, -4]])),
        ("int64[n, 2]", [[[1, 2]]], np.int64([[-1, -2]])),
        (
            "bfloat16[1]",
            Tracked(np.float32([3]), "torch.bfloat16"),
            np.array([-3], ml_dtypes.bfloat16),
        ),
    ],
)
def test_scalars_lists_and_other_widths(signature, given, expected):
    assert_close(negation(signature).run(given), [np.asarray(expected)], 0)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([random(2, 3)], r"1 input\(s\) came.*'x', 'z'"),
        ([random(2, 3)] * 3, r"3 input\(s\) came.*'x', 'z'"),
        ({"x": random(2, 3)}, "'z' is missing"),
        ({"x": random(2, 3), "y": random(2, 3)}, "no input 'y'.*'x', 'z'"),
        ([random(2, 4), random(2, 3)], r"'x' must have shape \['n', 3\], but has \[2, 4\]"),
        ([random(2, 3), random(3)], r"'z' must have shape \['n', 3\], but has \[3\]"),
        ([random(2, 3), random(4, 3)], r"'n' is 2 in input 'x' \(axis 0\) but 4 in input 'z'"),
        ([random(2, 3), random(1, 3)], r"'n' is 2 in input 'x' \(axis 0\) but 1 in input 'z'"),
    ],
)
def test_wrong_counts_names_and_shapes_are_named(inputs, message):
    with pytest.raises(InputError, match=message):
        backend.run_model(SUM, inputs, engine="numpy")


@pytest.mark.parametrize(
    ("signature", "given", "message"),
    [
        ("int64[2]", np.float32([1, 2]), "must be int64, but is float32"),
        ("int64[2]", [1, 2.5], "must be int64, but is float64"),
        ("int32[2]", np.int64([1, 2**40]), "must be int32, but is int64 and holds 1099511627776"),
        ("int64[1]", np.uint64([2**63]), "must be int64, but is uint64 and holds"),
        ("int64[1]", [2**70], "must be int64, but is int objects"),
        ("float[2]", ["1", "2"], "must be float32, but is text"),
        ("float[2]", np.array(["1", "2"], object), "must be float32, but is text"),
        ("float[1]", np.complex64([1j]), "must be float32, but is complex64"),
        ("float[2]", [1.0, None], "must be float32, but is NoneType and float objects"),
        ("float[2]", np.ma.masked_less([1.0, 2.0], 2), "has masked cells"),
        ("float[2, 2]", [[1.0, 2.0], [3.0]], "is not a tensor"),
        ("float[2]", None, "is None"),
        ("string[2]", [1, 2], "must be text, but holds int"),
    ],
)
def test_wrong_types_are_named(signature, given, message):
    model = parse(f"g ({signature} x) => (y) {{ y = Identity(x) }}")
    with pytest.raises(InputError, match=f"input 'x' {message}"):
        backend.run_model(model, {"x": given}, engine="numpy")


def test_one_name_may_stand_for_unrelated_sizes_if_the_caller_says_so():
    model = parse("g (float[n, n] a, float[n, n] b) => (y) { y = MatMul(a, b) }")
    rep = backend.prepare(model, engine="numpy", check_dimensions=False)
    for n in (3, 4):
        assert_close(rep.run([random(2, n), random(n, 5)]), [random(2, n) @ random(n, 5)])


@pytest.mark.parametrize("name", ["?", "None", "-1", "unk"])
def test_a_converters_word_for_any_size_binds_nothing(name):
    model = parse("g (float[n, n] x) => (y) { y = Neg(x) }")
    for dimension in model.graph.input[0].type.tensor_type.shape.dim:
        dimension.dim_param = name
    assert_close(backend.run_model(model, random(2, 3), engine="numpy"), [-random(2, 3)])
    assert "Ix[N0, N1]" in backend.prepare(model, engine="numpy").tile()
    loaded = graph.load(model)
    assert random_inputs(loaded.inputs, {}, {})["x"].shape == (1, 64)
    assert pinned(loaded, implied_shapes(loaded, {"x": [2, 3]})).inputs[0].shape == (2, 3)


@pytest.mark.parametrize("outputs", [0, [0], [["y"]]])
def test_outputs_are_asked_for_by_name(outputs):
    with pytest.raises(InputError, match="names of tensors"):
        negation("float").run(1.0, outputs=outputs)
