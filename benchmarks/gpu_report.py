"""The tables and means of `gpu_compare.py`. A row has each column's figures for one case."""

import statistics

OURS = "onnx-plaidml"
RIVALS = (
    *((OURS, "PyTorch"), ("tuned", "PyTorch"), ("tf32", "PyTorch tf32")),
    *(("float16", "PyTorch float16"), (OURS, "plaidml"), (OURS, "onnxruntime")),
)
_MEASURES = {
    "whole runs": ("seconds", "seconds"),
    "whole runs, against CUDA graphs": ("seconds", "graph_seconds"),
    "kernels": ("kernel_seconds", "kernel_seconds"),
}
_NAME_WIDTH = 32


def heading(title, columns):
    return "\n" + _line(title, columns, columns)


def line(name, row, key):
    return _line(name, row, [_cell(figures, key) for figures in row.values()])


def means(rows):
    """Geometric means of our time over a rival's, for the cases in which both were right."""
    found = []
    for ours, rival in RIVALS:
        pairs = [(row.get(ours, {}), row.get(rival, {})) for row in rows.values()]
        right = [(a, b) for a, b in pairs if a.get("is_right") and b.get("is_right")]
        for measure, (mine, theirs) in _MEASURES.items():
            if ratios := [a[mine] / b[theirs] for a, b in right if a.get(mine) and b.get(theirs)]:
                about = {"ours": ours, "rival": rival, "measure": measure, "cases": len(ratios)}
                found.append(about | {"ratio": statistics.geometric_mean(ratios)})
    return found


def mean_lines(rows):
    return [
        f"{mean['ratio']:6.2f}x  {mean['ours']} / {mean['rival']}, {mean['measure']} "
        f"({mean['cases']} of {len(rows)})"
        for mean in means(rows)
    ]


def notes(rows):
    """Where each column ran, and why any cell has no time."""
    cases = {}
    for name, row in rows.items():
        for column, figures in row.items():
            texts = [figures.get(key) for key in ("device", "skipped", "no_kernel_time")]
            if figures.get("is_right") is False:
                texts.append(f"wrong, with an error of {figures['error']}")
            for text in filter(None, texts):
                cases.setdefault((column, text), []).append(name)
    return [
        f"{column}: {text}" + ("" if text == rows[names[0]][column].get("device") else _of(names))
        for (column, text), names in cases.items()
    ]


def _of(names):
    return f" ({names[0]}{f' and {len(names) - 1} more' if names[1:] else ''})"


def _cell(figures, key):
    if figures.get("is_right") is False:
        return "wrong"
    return f"{figures[key] * 1e3:.3f}" if key in figures else "-"


def _line(name, columns, cells):
    pairs = zip(columns, cells, strict=True)
    return f"{name:{_NAME_WIDTH}}" + "".join(f"{c:>{max(len(n), 9) + 2}}" for n, c in pairs)
