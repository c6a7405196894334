"""Rewrites the table in docs/operators.md. Run it with `python -m tests.ops.operator_table`."""

import collections
from pathlib import Path

import onnx

from onnx_plaidml.ops import registry
from onnx_plaidml.ops.registry import inlining

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARKER = "<!-- The rest is written by `python -m tests.ops.operator_table`. -->\n"


def current_page():
    versions = collections.defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.since_version <= registry.REVIEWED_OPSETS.get(schema.domain, 0):
            versions[schema.domain, schema.name].add(schema.since_version)
    tables = collections.defaultdict(list)
    for key, implementations in sorted(registry.registered().items()):
        domain, name = key
        if all(i.function.__module__.startswith("onnx_plaidml.") for i in implementations.values()):
            numbers = ", ".join(map(str, sorted(versions[key] | implementations.keys())))
            tables[domain or "ai.onnx"].append(f"| {name} | {numbers} | {place(key)} |\n")
    page = PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER
    for domain, rows in tables.items():
        page += f"\n### {domain}\n\n| Operator | Versions | Runs on |\n|---|---|---|\n"
        page += "".join(rows)
    return page


def place(key):
    places = {"host" if i.on_host else "device" for i in registry.registered()[key].values()}
    places |= {"device"} if not key[0] and inlining.has_inliner(key[1]) else set()
    return " or ".join(sorted(places | {"host"} if key in registry.exceptions() else places))


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8", newline="\n")
