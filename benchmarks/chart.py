"""Draw the report of `speed.py --json` as bars of time relative to onnxruntime's."""

import json
from pathlib import Path

import click
from matplotlib.figure import Figure


@click.command(help=__doc__)
@click.argument("report", type=click.Path(exists=True, path_type=Path))
@click.argument("picture", type=click.Path(path_type=Path))
def main(report, picture):
    rows = json.loads(report.read_text())
    names = [name for name in rows[0]["seconds"] if name != "onnxruntime"]
    figure = Figure(figsize=(8, 0.28 * len(names) * len(rows) + 1), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(names)
    for number, name in enumerate(names):
        ratios = [row["seconds"][name] / row["seconds"]["onnxruntime"] for row in rows]
        places = [position + number * height for position in range(len(rows))]
        bars = axes.barh(places, [ratio - 1 for ratio in ratios], height, left=1, label=name)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.set_xlabel("Time over onnxruntime's; left is faster")
    axes.set_yticks([n + 0.4 - height / 2 for n in range(len(rows))], [r["model"] for r in rows])
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(names), frameon=False)
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main()
