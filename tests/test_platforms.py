"""Each platform installs from wheels alone, and gets the engines that docs/platforms.md lists."""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PAGE = (ROOT / "docs" / "platforms.md").read_text("utf-8")
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
ENGINES = {"llvmlite", "pyopencl", "pocl", "plaidml"}
PURE = {"click", "platformdirs", "rich"}
NOT_FOR_MUSL = {"google-re2", "llvmlite", "plaidml"}


class Platform(NamedTuple):
    system: str
    machine: str
    tags: tuple[str, ...] = ()


def linux(machine):
    glibcs = ["1", "2010", "2014", *(f"_2_{minor}" for minor in range(5, 29))]
    return Platform("linux", machine, tuple(f"manylinux{glibc}_{machine}" for glibc in glibcs))


PLATFORMS = {
    "linux-x86_64": linux("x86_64"),
    "linux-aarch64": linux("aarch64"),
    **{
        f"macos{release}-{machine}": Platform("darwin", machine, (f"macosx_{release}_0_{machine}",))
        for release in (13, 14, 15)
        for machine in ("arm64", "x86_64")
    },
    "windows-amd64": Platform("win32", "AMD64", ("win_amd64",)),
    "windows-arm64": Platform("win32", "ARM64", ("win_arm64",)),
}


def requirements(platform, python):
    """By name and without markers, since pip evaluates those for the machine that it runs on."""
    markers = {
        "sys_platform": platform.system,
        "platform_machine": platform.machine,
        "python_version": python,
    }
    merged = {}
    for each in map(Requirement, PROJECT["dependencies"]):
        if not each.marker or each.marker.evaluate(markers):
            name = canonicalize_name(each.name)
            requirement = merged.setdefault(name, Requirement(name))
            requirement.specifier &= each.specifier
            requirement.extras |= each.extras
    return merged


def engines(platform, python):
    wanted = requirements(platform, python)
    return ENGINES & {name for key, each in wanted.items() for name in (key, *each.extras)}


@pytest.mark.parametrize(
    ("platform", "python", "expected"),
    [
        (PLATFORMS["linux-x86_64"], "3.11", ENGINES),
        (PLATFORMS["linux-aarch64"], "3.11", {"llvmlite", "pyopencl"}),
        (PLATFORMS["macos13-arm64"], "3.14", {"llvmlite", "pyopencl"}),
        (PLATFORMS["macos13-x86_64"], "3.13", {"llvmlite", "pyopencl", "plaidml"}),
        (PLATFORMS["macos13-x86_64"], "3.14", {"pyopencl", "plaidml"}),
        (PLATFORMS["windows-amd64"], "3.11", {"llvmlite", "pyopencl", "plaidml"}),
        (PLATFORMS["windows-arm64"], "3.11", set()),
        (PLATFORMS["windows-arm64"], "3.12", {"llvmlite"}),
        (linux("ppc64le"), "3.12", {"pyopencl"}),
    ],
)
def test_each_platform_asks_for_its_engines(platform, python, expected):
    assert engines(platform, python) == expected
    assert "google-re2" in requirements(platform, python)


@pytest.mark.parametrize(
    ("name", "last_wheel", "next_release", "bounded", "free"),
    [
        ("google-re2", "1.1.20251105", "1.1.20261208", "macos14-arm64", "linux-x86_64"),
        ("llvmlite", "0.45.1", "0.46.0", "macos15-x86_64", "macos15-arm64"),
    ],
)
def test_a_bound_holds_only_where_wheels_stop(name, last_wheel, next_release, bounded, free):
    bound, other = (requirements(PLATFORMS[p], "3.12")[name].specifier for p in (bounded, free))
    assert last_wheel in bound and next_release not in bound and next_release in other


def test_the_command_for_musl_names_all_else_that_is_needed():
    (names,) = re.findall(r"^pip install (.*) && pip install --no-deps \.$", PAGE, re.M)
    needed = requirements(linux("x86_64"), "3.12").keys() - NOT_FOR_MUSL
    assert set(map(canonicalize_name, names.split())) == needed


def pip(command, platform, python, *arguments):
    tags = [f"--platform={tag}" for tag in platform.tags]
    options = [*tags, f"--python-version={python}", "--disable-pip-version-check"]
    line = [sys.executable, "-m", "pip", *command.split(), *options, *arguments]
    return subprocess.run(line, capture_output=True, text=True)


def wheels(platform, python, wanted, *options):
    """The versions that pip would install from wheels, or None if there are no such wheels."""
    # `install --dry-run` would check Requires-Python against this interpreter.
    with tempfile.TemporaryDirectory() as folder:
        options += "--only-binary=:all:", f"--dest={folder}"
        done = pip("download", platform, python, *options, *map(str, wanted))
        if "No matching distribution" in done.stderr:
            return None
        assert done.returncode == 0, done.stderr
        return dict(parse_wheel_filename(path.name)[:2] for path in Path(folder).iterdir())


def newest(platform, python, name, specifier):
    """The version that a plain `pip install` takes, which may have only source."""
    done = pip("index versions", platform, python, name)
    (versions,) = re.findall(r"Available versions: (.*)", done.stdout)
    return max(specifier.filter(map(Version, versions.split(", "))))


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("name", PLATFORMS)
def test_a_plain_install_takes_only_wheels(name, python):
    platform = PLATFORMS[name]
    wanted = requirements(platform, python)
    found = wheels(platform, python, wanted.values())
    assert found, "a dependency has no wheel"
    for package in wanted.keys() - PURE:
        taken = newest(platform, python, package, wanted[package].specifier)
        assert found[package] == taken, f"pip would compile {package} {taken}"


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_musl_still_lacks_the_wheels_that_the_docs_say(machine):
    platform = Platform("linux", machine, (f"musllinux_1_2_{machine}", f"musllinux_1_1_{machine}"))
    names = requirements(linux("x86_64"), "3.12").keys() - PURE
    lacking = {name for name in names if not wheels(platform, "3.12", [name], "--no-deps")}
    assert lacking == NOT_FOR_MUSL | {"ml-dtypes", "onnx"}
