"""The single operators of `gpu_compare.py`: those that large products would hide in a network.

Each is a function of `n`, which shrinks a size for a trial. It returns a module and its inputs.
"""

import torch
from torch import nn, randint, randn, randperm
from torch.nn import functional as F


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def _distinct(count):
    """Runtimes may order equal values differently."""
    return randperm(count)[None] / count


def _top(k, count):
    return Function(lambda x: tuple(x.topk(k))), [_distinct(count)]


def _scatter_add(count, cells):
    inputs = [randn(cells), randint(cells, [count]), randn(count)]
    return Function(lambda x, places, updates: x.scatter_add(0, places, updates)), inputs


def _scatter_rows(count, rows):
    inputs = [randn(rows, 64), randperm(rows)[:count], randn(count, 64)]
    return Function(lambda x, places, updates: x.index_put((places,), updates)), inputs


def _gather_rows(count, rows):
    return Function(lambda x, places: x[places]), [randn(rows, 768), randint(rows, [count])]


def _grid_sample(side):
    inputs = [randn(4, 64, side, side), randn(4, side, side, 2) / 2]
    return Function(lambda x, grid: F.grid_sample(x, grid, align_corners=False)), inputs


def _causal_attention(tokens):
    inputs = [randn(1, 8, tokens, 64) for _ in "qkv"]
    return Function(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)), inputs


OPERATORS = {
    "topk_50_of_150k": lambda n: _top(n(50), n(150_000)),
    "topk_1k_of_200k": lambda n: _top(n(1000), n(200_000)),
    "argmax_150k": lambda n: (Function(lambda x: x.argmax(-1)), [_distinct(n(150_000))]),
    "softmax_150k": lambda n: (nn.Softmax(-1), [randn(1, n(150_000))]),
    "cumsum_1m": lambda n: (Function(lambda x: x.cumsum(0)), [randn(n(1_000_000))]),
    "scatter_add_1m": lambda n: _scatter_add(n(1_000_000), n(50_000)),
    "scatter_20k_rows": lambda n: _scatter_rows(n(20_000), n(50_000)),
    "gather_8k_rows": lambda n: _gather_rows(n(8192), n(50_000)),
    "lstm_200_steps": lambda n: (Recurrent(256, 256), [randn(n(200), 1, 256)]),
    "conv_transpose_4x4": lambda n: (
        nn.ConvTranspose2d(128, 64, 4, 2, 1),
        [randn(4, 128, n(128), n(128))],
    ),
    "conv1d_dilated": lambda n: (
        nn.Conv1d(128, 128, 7, padding=9, dilation=3),
        [randn(1, 128, n(50_000))],
    ),
    "depthwise_7x7": lambda n: (
        nn.Conv2d(96, 96, 7, padding=3, groups=96),
        [randn(16, 96, n(56), n(56))],
    ),
    "group_norm": lambda n: (nn.GroupNorm(32, 320), [randn(2, 320, n(64), n(64))]),
    "layer_norm": lambda n: (nn.LayerNorm(768), [randn(n(16_384), 768)]),
    "resize_bilinear": lambda n: (
        nn.Upsample(scale_factor=2.0, mode="bilinear"),
        [randn(4, 64, n(256), n(256))],
    ),
    "grid_sample": lambda n: _grid_sample(n(256)),
    "causal_attention_4k": lambda n: _causal_attention(n(4096)),
    "matvec_11008x4096": lambda n: (nn.Linear(4096, n(11_008), bias=False), [randn(1, 4096)]),
    "relu_16": lambda n: (Function(torch.relu), [randn(16)]),
}


def operator(name, is_small):
    return OPERATORS[name](lambda size: round(size**0.5) if is_small else size)
