"""PyTorch's part in `gpu_compare.py`: it makes the cases and their right answers, and competes."""

import copy
import functools
import importlib.util
import itertools
import warnings
from pathlib import Path

import gpu_models
import gpu_operators
import subjects
import torch
from gpu_runners import Case, median_seconds
from torch import nn

MODELS = (
    *("resnet18@1", "resnet50@1", "resnet50@16", "mobilenet_v2@1", "mobilenet_v2@16"),
    *("efficientnet_b0@16", "convnext_tiny@16", "unet@1"),
    *("vit_b_16@1", "vit_b_16@16", "bert@1x128", "bert@16x384", "bert@1x1536"),
)
_REPLAYS = 10
"""For each wait, whose own cost is no part of the kernels' time."""

torch.set_grad_enabled(False)


def expanded(arguments):
    """With the members of each group in its place."""
    groups = {"models": MODELS, "operators": gpu_operators.OPERATORS}
    return [name for argument in arguments for name in groups.get(argument, [argument])]


def case(argument, folder, is_small, device):
    """`folder` receives the model's file."""
    if not (built := _built(argument, is_small)):
        subject = subjects.subject(argument, folder)
        judge = "onnxruntime" if importlib.util.find_spec("onnxruntime") else "onnx-plaidml"
        expected = list(subjects.open_runtime(judge, subject.path)(subject.feeds))
        return Case(subject.name, subject.path, subject.feeds, expected, f"{judge} on the CPU")
    (module, inputs), path = built, Path(folder, "model.onnx")
    feeds = {f"input{number}": x.numpy() for number, x in enumerate(inputs)}
    # The newer exporter needs onnxscript. Neither can export the fused form of attention.
    torch.backends.mha.set_fastpath_enabled(False)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, tuple(inputs), path, input_names=list(feeds), opset_version=17, dynamo=False
        )
    torch.backends.mha.set_fastpath_enabled(True)
    device = device if _has(device) else "cpu"
    exact = copy.deepcopy(module).to(device, torch.float64)
    results = _listed(exact(*(_converted(x.to(device), torch.float64) for x in inputs)))
    expected, is_operator = [y.cpu().numpy() for y in results], argument in gpu_operators.OPERATORS
    return Case(argument, path, feeds, expected, "PyTorch in float64", is_operator, is_small)


class PyTorch:
    """Eager runs, set up as a user who wants speed would."""

    def __init__(self, case, device, precision):
        if not _has(device):
            raise RuntimeError("this PyTorch finds no CUDA device")
        torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
        torch.backends.cudnn.allow_tf32 = precision != "float32"
        torch.backends.cudnn.benchmark = True
        self._is_cuda, self._is_operator = device.startswith("cuda"), case.is_operator
        if self._is_cuda:
            torch.cuda.set_device(torch.device(device).index or 0)
            torch.cuda.empty_cache()
        self.device = torch.cuda.get_device_name() if self._is_cuda else device
        self.device += f", with PyTorch {torch.__version__}"
        self._dtype = torch.float16 if precision == "float16" else torch.float32
        self._inputs = [torch.from_numpy(array) for array in case.feeds.values()]
        self._held = [x.to(device, copy=True) for x in self._inputs]
        # cuDNN's kernels for matrix units want the channels last.
        is_last = precision != "float32" and all(x.ndim == 4 for x in self._inputs)
        self._layout = torch.channels_last if is_last else torch.preserve_format
        self._module = _module_of(case).to(device, self._dtype, memory_format=self._layout)

    def run(self):
        if self._is_operator:
            results = self._forward()
            self._wait()
            return results
        self._upload()
        return [y.cpu() for y in self._forward()]

    def on_host(self, results):
        return [y.cpu().numpy() for y in results]

    def details(self, seconds):
        """A CUDA graph takes Python out of a run, and so shows the kernels' time."""
        if self._is_cuda:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                results = self._forward()
            replay = graph.replay
        else:
            results, replay = self._forward(), self._forward

        def replays():
            for _ in range(_REPLAYS):
                replay()
            self._wait()

        def whole_run():
            self._upload()
            replay()
            self.on_host(results)

        figures = {"kernel_seconds": median_seconds(replays, seconds / 2)[0] / _REPLAYS}
        if not self._is_operator:
            figures["graph_seconds"] = median_seconds(whole_run, seconds / 2)[0]
        return figures

    def _upload(self):
        for held, x in zip(self._held, self._inputs, strict=True):
            held.copy_(x)

    def _forward(self):
        results = self._module(*(_converted(x, self._dtype, self._layout) for x in self._held))
        return [_converted(y, torch.float32) for y in _listed(results)]

    def _wait(self):
        if self._is_cuda:
            torch.cuda.synchronize()


@functools.lru_cache(1)
def _built(argument, is_small):
    """A module and its inputs, the same in any process. None if there is only an ONNX model."""
    torch.manual_seed(0)
    name, _, sizes = argument.partition("@")
    if argument in gpu_operators.OPERATORS:
        module, inputs = gpu_operators.operator(argument, is_small)
    elif gpu_models.is_network(name):
        shape = [int(size) for size in sizes.split("x")] if sizes else []
        module, inputs = gpu_models.network(name, shape, is_small)
    else:
        return None
    return module.eval(), inputs


def _module_of(case):
    if not case.judge.startswith("PyTorch"):
        import onnx2torch

        return onnx2torch.convert(case.path).eval()
    module = copy.deepcopy(_built(case.name, case.is_small)[0])
    # The exporter folds BatchNorm, so PyTorch's own runs get the same.
    for parent in list(module.modules()):
        for (first, before), (second, after) in itertools.pairwise(list(parent.named_children())):
            if isinstance(before, nn.Conv2d) and isinstance(after, nn.BatchNorm2d):
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(before, after))
                setattr(parent, second, nn.Identity())
    return module


def _has(device):
    return not device.startswith("cuda") or torch.cuda.is_available()


def _converted(x, dtype, layout=torch.preserve_format):
    return x.to(dtype, memory_format=layout) if x.is_floating_point() else x


def _listed(results):
    return [results] if torch.is_tensor(results) else list(results)
