"""Exported models against onnxruntime. The first run downloads and exports them."""

import functools
import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from onnx_plaidml import backend
from tests.support import assert_close

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def models(monkeypatch):
    if not importlib.util.find_spec("torchvision"):
        pytest.skip("the real models need the `examples` extra")
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("models")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class Pair:
    """A model in both runtimes. Calling it compares them, and gives our results."""

    def __init__(self, path, engine, share=1e-3):
        self.rep, self._share = backend.prepare(path, engine=engine), share
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        self.oracle = functools.partial(onnxruntime.InferenceSession(path, options).run, None)

    def __call__(self, feeds):
        results = self.rep.run(feeds)
        assert_close(results, self.oracle(feeds), self._share)
        return results

    @property
    def builds(self):
        return self.rep._runtime.compilations


def test_minilm_compiles_for_no_new_length(models, on_cpu, rng):
    pair = Pair(models.path_of("minilm"), on_cpu)
    for length in (8, 9, 10, *rng.choice(np.arange(11, 251), 12), 2, 512):
        pair(models.random_sentences(rng, 1, length))
    for batch, length in ((2, 13), (5, 7), (3, 40), (1, 1), (8, 1)):
        pair(models.random_sentences(rng, batch, length))
    assert pair.builds <= 1


@pytest.mark.parametrize("name", ["minilm_fp16", "minilm_quantized"])
def test_narrower_minilms(name, models, on_cpu):
    pair, tokenizer = Pair(models.path_of(name), on_cpu, 1e-2), models.tokenizer_of(models.MINILM)
    tokenizer.enable_padding()
    for texts in (["A cat sits on the mat."], ["Hello!", "This one is longer than the other."]):
        encodings = tokenizer.encode_batch(texts)
        ids, mask = np.array([(e.ids, e.attention_mask) for e in encodings]).swapaxes(0, 1)
        pair({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})


def test_distilgpt2_decodes_with_one_compilation(models, on_cpu):
    pair, prompt = Pair(models.path_of("distilgpt2_kv"), on_cpu), [464, 3139, 286, 4881, 318]
    expected = list(models.greedy_tokens(pair.oracle, prompt, 32))
    assert list(models.greedy_tokens(pair, prompt, 32)) == expected
    on_device = functools.partial(pair.rep.run, on_device=True)
    assert list(models.greedy_tokens(on_device, prompt, 32)) == expected
    assert pair.builds <= 1


def test_lstm_tagger(models, on_cpu, rng):
    pair = Pair(models.path_of("lstm_tagger"), on_cpu)
    for lengths in ([9], [5, 14, 8], [3, 2], [20, 1, 7, 7]):
        tokens = rng.integers(1000, size=(len(lengths), max(lengths)))
        pair({"tokens": tokens, "lengths": np.array(lengths)})
    assert pair.builds <= 1


def test_dinov2(models, on_cpu, rng):
    pair = Pair(models.path_of("dinov2_small"), on_cpu)
    for batch in (1, 2, 3):
        pictures = np.concatenate([models.random_picture(rng, 224, 224) for _ in range(batch)])
        pair({pair.rep.inputs[0].name: pictures * 4 - 2})
    assert pair.builds <= 1


def test_mask_rcnn_compiles_for_no_new_count_of_detections(models, on_cpu, rng):
    pair = Pair(models.path_of("maskrcnn_opset11"), on_cpu)

    def detections(contrast, height=192, width=256):
        picture = (models.random_picture(rng, height, width) - 0.5) * contrast + 0.5
        return len(pair({"images": picture})["boxes"])

    assert any(list(map(detections, [1] * 3)))
    builds = pair.builds
    counts = set(map(detections, (1, 0.02, 1, 0.9, 1, 0.8, 1, 0.6, 1, 1)))
    assert 0 in counts
    assert len(counts) >= 3
    assert pair.builds == builds
    detections(1, 150, 120)


@pytest.mark.parametrize(
    ("script", "line", "expected"),
    [
        ("classify_picture.py", 1, "crossword"),
        ("embed_sentences.py", 1, "The kitten naps"),
        ("generate_text.py", 0, "The capital of France is the city of the French capital"),
    ],
)
def test_the_examples_work_as_written(script, line, expected, models, on_cpu, tmp_path):
    printed = subprocess.check_output([sys.executable, EXAMPLES / script], cwd=tmp_path, text=True)
    assert expected in printed.splitlines()[line]


def test_the_chat_remembers_its_earlier_turns(models, on_cpu, tmp_path):
    questions = "What is the capital of France?\nAnd of Italy?\n"
    command = [sys.executable, EXAMPLES / "chat.py"]
    printed = subprocess.check_output(command, input=questions, cwd=tmp_path, text=True)
    first, second = printed.split("> ")[1:3]
    assert "Paris" in first
    assert "Rome" in second
