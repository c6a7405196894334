"""The benchmark of operators leaves none out."""

from benchmarks import operator_cases
from onnx_plaidml.ops import registry


def test_every_operator_with_work_has_a_case():
    timed = {case.operator for family in operator_cases.FAMILIES for case in family(1)}
    built_in = {
        f"{domain}.{name}".lstrip(".")
        for (domain, name), versions in registry.registered().items()
        if all(each.function.__module__.startswith("onnx_plaidml.") for each in versions.values())
    }
    assert built_in - timed == operator_cases.WITHOUT_WORK
