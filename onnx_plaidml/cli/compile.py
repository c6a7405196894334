"""`onnx-plaidml compile`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from onnx_plaidml import backend, cache, graph
from onnx_plaidml.backend.feeds import Feeder
from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import say, say_json
from onnx_plaidml.cli.tensor_files import read_inputs
from onnx_plaidml.toolbox.formats import model_source


@click.command()
@options.model
@options.device
@options.shapes
@options.inputs
@click.option(
    "--cache-dir",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The cache to fill. Default: the usual one.",
)
@options.precision
@click.option("--no-winograd", is_flag=True, help="If prepare will be given winograd=False.")
@options.as_json
def compile(
    model: Path,
    device: str | None,
    shapes: Mapping[str, Sequence[int]],
    inputs: Sequence[str],
    cache_dir: Path | None,
    precision: str | None,
    no_winograd: bool,
    as_json: bool,
) -> None:
    """Compile MODEL into the cache, so that a later process only has to load it.

    The result serves every size. --shape adds kernels that are made for one shape, and -i gives
    real inputs to a model that cannot run on made-up ones.

    \b
    Examples:
      onnx-plaidml compile model.onnx --cache-dir /opt/cache
      onnx-plaidml compile model.onnx --shape input=1,3,224,224 --device GPU
    """
    source = model_source(model)
    feeds = {}
    if inputs:
        with cache.collecting(cache_dir):
            feeds = read_inputs(inputs, Feeder(graph.load(source, model.parent)).required)
    done = backend.compile(
        source,
        device,
        shapes=shapes,
        inputs=feeds,
        cache_dir=cache_dir,
        external_data_dir=model.parent,
        precision=precision,
        winograd=not no_winograd,
        progress=True,
    )
    if as_json:
        say_json(done._asdict() | {"cache_dir": str(done.cache_dir)})
        return
    say(f"Stored {done.bytes / 1e6:,.1f} MB for {done.device} in {done.cache_dir}")
    if done.cache_dir != cache.root():
        say(f"To use it, set ONNX_PLAIDML_CACHE_DIR={done.cache_dir}")
