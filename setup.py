"""The package's metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

setup(
    # plaidbench looks for frontends only in its own folder, so one file of ours goes there.
    packages=[
        *find_namespace_packages(include=["onnx_plaidml*"], exclude=["*__pycache__"]),
        "plaidbench",
    ],
    package_dir={"plaidbench": "benchmarks/plaidbench"},
)
