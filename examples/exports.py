"""Export PyTorch models to ONNX with their sizes left open. Each function writes one model."""

import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import models
import numpy as np
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from torch import nn


def export(name, path):
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _EXPORTS[name](str(path))


def _traced(network, arguments, path, opset, inputs, outputs):
    """`inputs` and `outputs` give, for each name, the names of its open axes."""
    torch.onnx.export(
        network.eval(),
        tuple(arguments),
        path,
        dynamo=False,
        opset_version=opset,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes=inputs | outputs,
    )


def _pictures(count, height, width, seed=0):
    rng = np.random.default_rng(seed)
    pictures = [models.random_picture(rng, height, width) for _ in range(count)]
    return torch.from_numpy(np.concatenate(pictures))


def resnet18(path):
    network, batch = timm.create_model(f"hf-hub:{models.RESNET}", pretrained=True), {0: "batch"}
    _traced(network, [_pictures(1, 224, 224)], path, 17, {"input": batch}, {"output": batch})


def dinov2_small(path):
    network = transformers.AutoModel.from_pretrained(models.DINOV2).eval()
    sample = (_pictures(2, 224, 224),)
    torch.onnx.export(network, sample, path, dynamo=True, dynamic_shapes=[{0: "batch"}])


class _WithFlatCache(nn.Module):
    def __init__(self, language_model):
        super().__init__()
        self.language_model = language_model

    def forward(self, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.language_model(
            ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def distilgpt2_kv(path):
    network = transformers.GPT2LMHeadModel.from_pretrained(models.GPT2, attn_implementation="eager")
    _with_cache(network, path, "past", layers=6, heads=12)


def _with_cache(network, path, past, layers, heads):
    parts = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    positions = torch.arange(4, 7)[None]
    sample = [positions, torch.ones(1, 7, dtype=torch.int64), positions.clone()]
    sample += [torch.randn(1, heads, 4, 64) for _ in parts]
    new, total = {0: "batch", 1: "new"}, {0: "batch", 1: "total"}
    inputs = {"input_ids": new, "attention_mask": total, "position_ids": new}
    inputs |= {f"{past}.{part}": {0: "batch", 2: "past"} for part in parts}
    outputs = {"logits": new} | {f"present.{part}": {0: "batch", 2: "total"} for part in parts}
    _traced(_WithFlatCache(network), sample, path, 17, inputs, outputs)


def _smol_folder():
    """Only the files that are needed, since the repository also holds gigabytes of exports."""
    for name in (
        "config",
        "generation_config",
        "special_tokens_map",
        "tokenizer",
        "tokenizer_config",
    ):
        hf_hub_download(models.SMOL, f"{name}.json")
    return Path(hf_hub_download(models.SMOL, "model.safetensors")).parent


def _built_by_onnxruntime(path, precision):
    with tempfile.TemporaryDirectory() as scratch:
        folders = "-i", _smol_folder(), "-o", Path(path).parent, "-c", scratch
        builder = sys.executable, "-m", "onnxruntime_genai.models.builder"
        subprocess.run([*builder, *folders, "-p", precision, "-e", "cpu"], stdout=2, check=True)


def smol_int4(path):
    _built_by_onnxruntime(path, "int4")


def smol_float32(path):
    _built_by_onnxruntime(path, "fp32")


def smol_int8(path):
    """Standard operators only: a plain export, quantised dynamically."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    network = transformers.AutoModelForCausalLM.from_pretrained(
        _smol_folder(), attn_implementation="eager", dtype=torch.float32
    )
    _with_cache(network, path, "past_key_values", layers=30, heads=3)
    quantize_dynamic(path, path, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True)
    shutil.copyfile(_smol_folder() / "tokenizer.json", Path(path).with_name("tokenizer.json"))


class _Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(1000, 32)
        self.lstm = nn.LSTM(32, 48, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(96, 12, bias=False)

    def forward(self, tokens, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(self.embedding(tokens), lengths, True, False)
        states, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], True)
        scores = self.head(states).log_softmax(-1)
        return scores, scores.argmax(-1)


def lstm_tagger(path):
    """With seeded weights."""
    sample, axes = [torch.randint(1000, (1, 9)), torch.tensor([9])], {0: "batch", 1: "time"}
    inputs = {"tokens": axes, "lengths": {0: "batch"}}
    _traced(_Tagger(), sample, path, 14, inputs, {"scores": axes, "tags": axes})


def maskrcnn_opset11(path):
    """With seeded weights, scaled so that random pictures give from 0 to 10 detections."""
    network = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=5,
        min_size=192,
        max_size=256,
        rpn_pre_nms_top_n_test=100,
        rpn_post_nms_top_n_test=50,
        box_score_thresh=0,
        box_detections_per_img=10,
    )
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            layer.weight.uniform_(0.5, 1)
            layer.bias.normal_(0, 0.3)
    network.backbone.train()(network.transform.normalize(_pictures(12, 192, 192, seed=1)))
    picture, rpn, heads = _pictures(1, 192, 256), network.rpn.head, network.roi_heads
    for layer, spread in (
        (rpn.cls_logits, 1),
        (rpn.bbox_pred, 0.2),
        (heads.box_predictor.cls_score, 1),
        (heads.box_predictor.bbox_pred, 0.5),
        (heads.mask_predictor.mask_fcn_logits, 2),
    ):
        layer.weight *= spread / _first_output(layer, network.eval(), picture).std()
    heads.score_thresh = float(network(picture)[0]["scores"][4:6].mean())
    image, count = {2: "height", 3: "width"}, {0: "detections"}
    outputs = {"boxes": count, "labels": count, "scores": count, "masks": count | image}
    _traced(network, [picture], path, 11, {"images": image}, outputs)


def _first_output(layer, network, picture):
    outputs = []
    with layer.register_forward_hook(lambda _layer, _inputs, output: outputs.append(output)):
        network(picture)
    return outputs[0]


_EXPORTS = {
    function.__name__: function
    for function in (
        *(resnet18, dinov2_small, distilgpt2_kv, lstm_tagger, maskrcnn_opset11),
        *(smol_int4, smol_int8, smol_float32),
    )
}
