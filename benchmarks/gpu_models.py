"""The networks of `gpu_compare.py`, in PyTorch and with seeded weights."""

import itertools

import torch
import torchvision
from torch import nn
from torch.nn import functional as F

_VOCABULARY, _WIDTH, _HEADS = 30522, 768, 12


class UNet(nn.Module):
    """For sizes that are multiples of 8."""

    def __init__(self):
        super().__init__()
        widths = itertools.pairwise([3, 64, 128, 256, 512])
        self.down = nn.ModuleList(self._block(before, after) for before, after in widths)
        self.up = nn.ModuleList(self._block(3 * width, width) for width in (256, 128, 64))
        self.head = nn.Conv2d(64, 2, 1)

    def forward(self, x):
        x, skips = self.down[0](x), []
        for block in self.down[1:]:
            skips.append(x)
            x = block(F.max_pool2d(x, 2))
        for block in self.up:
            x = F.interpolate(x, scale_factor=2.0, mode="bilinear")
            x = block(torch.cat([skips.pop(), x], 1))
        return self.head(x)

    @staticmethod
    def _block(before, after):
        convolutions = (nn.Conv2d(channels, after, 3, padding=1) for channels in (before, after))
        layers = ((each, nn.BatchNorm2d(after), nn.ReLU()) for each in convolutions)
        return nn.Sequential(*itertools.chain(*layers))


class BertLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in "qkv")
        self.mix = nn.Linear(_WIDTH, _WIDTH)
        self.up, self.down = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)
        self.first_norm, self.second_norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)

    def forward(self, x):
        shape = *x.shape[:2], _HEADS, _WIDTH // _HEADS
        q, k, v = (project(x).reshape(shape).transpose(1, 2) for project in self.projections)
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.mix(attended))
        return self.second_norm(x + self.down(F.gelu(self.up(x))))


def is_network(name):
    return name in ("bert", "unet", *torchvision.models.list_models(torchvision.models))


def network(name, sizes, is_small):
    """The module and its inputs. `sizes` is a shape, a batch alone, or empty."""
    usual = {"bert": [1, 128], "unet": [1, 3, 512, 512]}.get(name, [1, 3, 224, 224])
    shape = [*sizes, *usual[len(sizes) :]]
    if is_small:
        shape = list(map(min, shape, [2, 16] if name == "bert" else [2, 3, 64, 64]))
    if name == "bert":
        layers = (BertLayer() for _ in range(2 if is_small else 12))
        module = nn.Sequential(nn.Embedding(_VOCABULARY, _WIDTH), *layers, nn.Linear(_WIDTH, 2))
        return module, [torch.randint(_VOCABULARY, shape)]
    options = {"image_size": shape[-1]} if name.startswith("vit_") else {}
    module = UNet() if name == "unet" else torchvision.models.get_model(name, **options)
    _make_every_layer_count(module, shape)
    return module, [torch.randn(shape)]


def _make_every_layer_count(module, shape):
    """As they are initialised, some layers give 0 or nearly so, which would hide a wrong result."""
    for name, weights in module.named_parameters():
        if name.endswith("layer_scale"):
            weights.fill_(0.2)
        elif weights.ndim > 1 and not weights.any():
            weights.normal_(0, 0.02)
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None
        norm.weight.uniform_(0.5, 1.0)
        # With half the units off, each random layer magnifies rounding, far beyond a trained one.
        norm.bias.normal_(0.8, 0.3)
    if norms:  # one batch sets their statistics
        module.train()(torch.randn(4, 3, *(min(size, 224) for size in shape[2:])))
