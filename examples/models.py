"""The models that the examples, the benchmark and the tests of real models share.

Each is downloaded or exported when first needed. It is kept as NAME/model.onnx in the folder that
ONNX_PLAIDML_EXAMPLE_MODELS names, or else in the user's cache.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import platformdirs

MINILM = "Xenova/all-MiniLM-L6-v2"
GPT2 = "distilbert/distilgpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RESNET = "timm/resnet18.a1_in1k"
DINOV2 = "facebook/dinov2-small"
_DOWNLOADS = {"minilm": "onnx/model.onnx", "minilm_quantized": "onnx/model_quantized.onnx"}


def path_of(name):
    cache = Path(platformdirs.user_cache_dir("onnx-plaidml"), "models")
    folder = Path(os.environ.get("ONNX_PLAIDML_EXAMPLE_MODELS") or cache, name)
    if not (folder / "model.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _make(name, Path(scratch, "model.onnx"))
            # The model comes last, so that one that exists has all its data.
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == "model.onnx"):
                file.replace(folder / file.name)
    return folder / "model.onnx"


def _make(name, path):
    if name in _DOWNLOADS:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(MINILM, _DOWNLOADS[name]), path)
    elif name == "minilm_fp16":
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(onnx.load(path_of("minilm")), keep_io_types=True), path)
    else:
        import exports

        exports.export(name, path)


def tokenizer_of(repository):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))


def random_picture(rng, height, width):
    """Smooth blobs under a little noise, as [1, 3, height, width] from 0 to 1."""

    def spread(size):
        return np.maximum(1 - abs(np.linspace(0, 6, size)[:, None] - np.arange(7)), 0)

    blobs = spread(height) @ rng.random((1, 3, 7, 7)) @ spread(width).T
    return (0.9 * blobs + 0.1 * rng.random(blobs.shape)).astype(np.float32)


def random_sentences(rng, batch, length):
    """Feeds for MiniLM. Every sentence after the first ends in padding."""
    ids = rng.integers(1000, 30000, (batch, length))
    lengths = np.r_[length, rng.integers(1, length + 1, batch - 1)]
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def greedy_tokens(run, prompt, count):
    """The likeliest next tokens, one by one. `run` takes distilgpt2's feeds, by name."""
    names = [f"past.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    cache = [np.zeros((1, 12, 0, 64), np.float32)] * len(names)
    new, seen = list(prompt), 0
    for _ in range(count):
        total = seen + len(new)
        feeds = {
            "input_ids": np.array([new], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total, dtype=np.int64)[None],
        }
        logits, *cache = run(feeds | dict(zip(names, cache, strict=True)))
        new, seen = [int(np.asarray(logits)[0, -1].argmax())], total
        yield new[0]


def empty_cache(folder, inputs):
    """A decoder's keys and values before its first token, by the names of its inputs."""
    cache = {}
    for info in (info for info in inputs if info.name.startswith("past")):
        _, heads, _, width = info.shape
        if not isinstance(width, int):  # onnxruntime's builder states it beside the model
            settings = json.loads(Path(folder, "genai_config.json").read_bytes())
            width = settings["model"]["decoder"]["head_size"]
        is_half = "float16" in str(getattr(info, "dtype", None) or info.type)
        cache[info.name] = np.zeros((1, heads, 0, width), np.float16 if is_half else np.float32)
    return cache


def present_of(past):
    """The name of the output that continues an input of the cache."""
    return "present." + past.partition(".")[2]


def decoder_feeds(inputs, ids, cache):
    """What a decoder with these inputs needs for the next tokens."""
    seen = next(iter(cache.values())).shape[2]
    feeds = {
        "input_ids": np.array([ids], np.int64),
        "attention_mask": np.ones((1, seen + len(ids)), np.int64),
        "position_ids": np.arange(seen, seen + len(ids), dtype=np.int64)[None],
    }
    return {info.name: feeds[info.name] for info in inputs if info.name in feeds} | cache
