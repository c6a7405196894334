"""`onnx-plaidml verify`."""

import dataclasses
from pathlib import Path

import click

from onnx_plaidml.backend.request import Request
from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import counted, say, say_json, say_table
from onnx_plaidml.cli.tensor_files import numbered, read_data_set
from onnx_plaidml.errors import InputError
from onnx_plaidml.toolbox.differences import default_tolerance, difference
from onnx_plaidml.toolbox.files import ModelFile
from onnx_plaidml.toolbox.runners import prepared


@click.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@options.tolerance
@options.device
@options.engine
@options.as_json
def verify(
    folder: Path, tolerance: float | None, device: str | None, engine: str | None, as_json: bool
) -> None:
    """Run an ONNX test-data FOLDER and compare. Exits with 1 if an output differs.

    FOLDER holds a model and test_data_set_N/{input,output}_N.pb, or is one of those sets.

    \b
    Examples:
      onnx-plaidml verify resnet50
      onnx-plaidml verify resnet50/test_data_set_0 --device GPU --tolerance 1e-4
    """
    model, sets = _contents(folder)
    graph = ModelFile.open(model).graph
    tolerance = default_tolerance(graph) if tolerance is None else tolerance
    rep, _ = prepared(graph, Request(device, engine, check_dimensions=False))
    reports = []
    for data in sets:
        all_inputs = len(numbered(data, "input_*.pb")) > len(rep.inputs)
        feeds = read_data_set(data, "input", graph.inputs if all_inputs else rep.inputs)
        expected = read_data_set(data, "output", rep.outputs)
        if not expected:
            raise InputError(f"{str(data)!r} has no output_N.pb to compare with")
        results = rep.run(feeds)
        gaps = {name: difference(results[name], want) for name, want in expected.items()}
        outputs = [
            {"name": name, "ok": gap.relative <= tolerance, **dataclasses.asdict(gap)}
            for name, gap in gaps.items()
        ]
        reports.append({"name": data.name, "ok": all(o["ok"] for o in outputs), "outputs": outputs})
        if not as_json:
            worst = max(gap.relative for gap in gaps.values())
            verdict = f"PASS, relative error {worst:.2g}" if reports[-1]["ok"] else "FAIL"
            say(f"{data.name}: {verdict}")
            say_table((o["name"], o["text"]) for o in outputs if not o["ok"])
    passed = sum(bool(report["ok"]) for report in reports)
    if as_json:
        is_ok = passed == len(reports)
        say_json({"ok": is_ok, "device": rep.device, "tolerance": tolerance, "data_sets": reports})
    else:
        say(
            f"{passed} of {counted(len(reports), 'data set')} passed on {rep.device}, "
            f"with tolerance {tolerance:g}."
        )
    if passed < len(reports):
        raise SystemExit(1)


def _contents(path: Path) -> tuple[Path, list[Path]]:
    folder = path.parent if path.is_file() else path
    is_set = bool(numbered(folder, "output_*.pb"))
    sets = [folder] if is_set else [p for p in numbered(folder, "test_data_set*") if p.is_dir()]
    if not sets:
        raise InputError(f"{str(folder)!r} has no test_data_set_N folder")
    if path.is_file():
        return path, sets
    models = list(folder.glob("*.onnx")) or list(
        folder.absolute().parent.glob("*.onnx") if is_set else ()
    )
    models = [model for model in models if model.name == "model.onnx"] or models
    if len(models) != 1:
        raise InputError(f"{str(folder)!r} needs a model.onnx, or exactly one .onnx file")
    return models[0], sets
