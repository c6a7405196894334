import numpy as np
import pytest

import onnx_plaidml
from onnx_plaidml import backend, tile
from onnx_plaidml.ops.standard.fourier import dft
from onnx_plaidml.tile.tensors import Contraction
from tests.support import (
    assert_close,
    assert_follows_sizes,
    assert_like_oracle,
    node_model,
    random,
    run_node,
)


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def as_parts(z, dtype=np.float32):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(dtype)


@pytest.mark.parametrize("length", [1, 2, 7, 64, 65, 67, 134, 400, 1009, 37 * 41, 4096])
@pytest.mark.parametrize(
    ("transform", "parts", "options"),
    [
        (np.fft.fft, 1, {}),
        (np.fft.fft, 2, {}),
        (np.fft.ifft, 2, {"inverse": 1}),
        (np.fft.rfft, 1, {"onesided": 1}),
        (np.fft.irfft, 2, {"inverse": 1, "onesided": 1}),
    ],
)
def test_dft_matches_numpy(transform, parts, options, length):
    rng = np.random.default_rng([length, parts, len(options)])
    axis, shape = int(rng.integers(3)), [2, 1, 3]
    shape[axis] = int(rng.integers(length // 4 + 1, length * 3 // 2 + 2))
    x = random(*shape, parts)
    want = as_parts(transform(as_complex(x) if parts == 2 else x[..., 0], length, axis))
    assert_close(run_node("DFT", [x, np.int64(length), np.int64(axis - 4)], 20, **options)[0], want)
    assert_close(run_node("DFT", [x, np.int32(length)], 17, axis=axis, **options)[0], want)


def test_default_axes_and_lengths():
    x = random(2, 5, 6, 2)
    assert_close(run_node("DFT", [x], 17)[0], as_parts(np.fft.fft(as_complex(x), axis=1)))
    (y,) = run_node("DFT", [x], 20, inverse=1, onesided=1)
    assert_close(y, as_parts(np.fft.irfft(as_complex(x))))


def test_float64_keeps_its_digits():
    x = random(1, 2 * 1009, 2, dtype=np.float64)
    assert_close(run_node("DFT", [x], 20)[0], as_parts(np.fft.fft(as_complex(x)), x.dtype), 1e-13)


def test_changing_lengths_share_compilations(engine):
    rep = backend.prepare(node_model("DFT", [random(2, 8, 2)], 20)[0], engine=engine)
    for length in (96, 20, 33, 70, 101, 128):
        x = random(2, length, 2)
        assert_close(rep.run([x])[0], as_parts(np.fft.fft(as_complex(x))))
    assert rep._runtime.compilations == 2


@pytest.mark.parametrize("length", [2**16, 65521])
def test_long_transforms_are_not_quadratic(length):
    y = dft(tile.placeholder("x", (1, length, 2), np.dtype(np.float32)))
    products = [t for t in tile.Program((), (y,)).tensors if isinstance(t, Contraction)]
    work = sum(t.size * tile.product(index.extent for index in t.reduced) for t in products)
    assert length < work < length**2 / 20


@pytest.mark.parametrize("seed", range(12))
def test_stft_matches_numpy(seed):
    length, step, onesided = [5, 16, 100][seed % 3], seed + 1, seed % 2
    x, window = random(2, 150, 1 if onesided else 2), random(length) if seed % 4 < 2 else None
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
    want = np.fft.fft(frames * (1 if window is None else window))
    inputs = [x, np.int64(step), window, np.int64(length) if window is None or seed > 5 else None]
    (y,) = run_node("STFT", inputs, 17, onesided=onesided)
    assert_close(y, as_parts(want[..., : length // 2 + 1] if onesided else want))


def test_stft_follows_the_signal(engine):
    inputs = [random(1, 900, 1), np.int64(160), np.hanning(400).astype(np.float32)]
    model, _ = node_model("STFT", inputs, 17, constants=[1, 2])
    feeds = [{"x0": random(1, samples, 1)} for samples in (900, 1500, 2011)]
    assert_follows_sizes(model, feeds, engine=engine, share=1e-4, compilations=2)


@pytest.mark.parametrize(
    ("name", "inputs", "complaint"),
    [
        ("DFT", [random(1, 4, 3)], "neither real nor complex"),
        ("DFT", [random(1, 4, 2), None, np.int64(-1)], "last axis"),
        ("DFT", [random(1, 4, 2), np.int64(0)], "at least 1"),
        ("STFT", [random(1, 4, 1), np.int64(1), random(5)], "longer than the signal"),
        ("STFT", [random(1, 9, 1), np.int64(1), random(5), np.int64(4)], "window has shape"),
    ],
)
def test_misfits_are_refused(name, inputs, complaint):
    with pytest.raises(onnx_plaidml.ModelError, match=complaint):
        run_node(name, inputs, 20)


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("name", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows_match_onnxruntime(name, periodic):
    model, _ = node_model(name, [np.int64(2)], 17, periodic=periodic)
    assert_follows_sizes(model, [{"x0": np.array(size)} for size in (10, 33, 400)])


def test_hamming_coefficients_changed_in_opset_29():
    (y,) = run_node("HammingWindow", [np.int32(9)], 29, periodic=0, output_datatype=11)
    assert_close(y, np.hamming(9), 1e-7)


@pytest.mark.parametrize("sizes", [(8, 16, 8192), (80, 400, 16000), (128, 512, 22050)])
def test_mel_weights_match_onnxruntime(sizes):
    edges = np.float32(20), np.float32(sizes[2] / 2)
    assert_like_oracle("MelWeightMatrix", [*map(np.int64, sizes), *edges], 17)


def test_mel_edges_beyond_the_spectrum_are_refused():
    inputs = [np.int64(8), np.int64(16), np.int64(8000), np.float32(0), np.float32(20000)]
    with pytest.raises(onnx_plaidml.ModelError, match="half the sample rate"):
        run_node("MelWeightMatrix", inputs, 17)
