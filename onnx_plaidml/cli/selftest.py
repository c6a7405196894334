"""`onnx-plaidml selftest`."""

import collections
import dataclasses
import platform

import click
import numpy as np
import onnx

import onnx_plaidml
from onnx_plaidml.cli import options
from onnx_plaidml.cli.reporting import say, say_json, say_table
from onnx_plaidml.selftest import SAMPLES, device_facts, results


@click.command(epilog=f"The checks: {', '.join(SAMPLES)}.")
@click.argument("checks", metavar="[CHECK]...", nargs=-1, type=click.Choice(list(SAMPLES)))
@options.device
@options.engine
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 86400),
    default=60,
    show_default=True,
    help="When a check counts as hung.",
)
@options.as_json
def selftest(
    checks: tuple[str, ...], device: str | None, engine: str | None, timeout: int, as_json: bool
) -> None:
    """Compare a device with the numpy engine. Exits with 1 if a check fails.

    All checks take about a minute. The report is fit to paste into a bug report.

    \b
    Examples:
      onnx-plaidml selftest
      onnx-plaidml selftest casts products --device GPU
    """
    names, facts = list(dict.fromkeys(checks or SAMPLES)), _system_facts()
    if not as_json:  # at once, in case the search for the device fails
        say("System:")
        say_table(facts.items())
    about = device_facts(device, engine)
    if not as_json:
        say("Device:")
        say_table(about.items())
        say("Checks:")
    found, width = [], max(map(len, names))
    for result in results(about["device"], about["engine"], names, timeout):
        found.append(result)
        if not as_json:
            status = "FAIL" if result.status == "fail" else result.status
            line = f"  {result.name:{width}}  {status}  {result.seconds:4.1f} s  {result.detail}"
            say(line.rstrip())
    counts = collections.Counter(result.status for result in found)
    is_ok = not counts["fail"] and about["status"] == "usable"
    if as_json:
        say_json({"ok": is_ok, **facts, **about, "checks": list(map(dataclasses.asdict, found))})
    else:
        say(f"{counts['pass']} passed, {counts['fail']} failed and {counts['skip']} were skipped.")
    if not is_ok:
        raise SystemExit(1)


def _system_facts() -> dict[str, str]:
    """Nothing here names the user or the machine, since the report is for publishing."""
    libraries = f"onnx {onnx.__version__}, NumPy {np.__version__}"
    return {
        "onnx-plaidml": onnx_plaidml.__version__,
        "system": platform.platform(),
        "python": f"{platform.python_version()}, {libraries}",
    }
