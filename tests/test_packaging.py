import ast
import configparser
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.sources import PACKAGES, ROOT, files_of, top_level_imports
from tfx_passes import __version__

# protobuf and Keras are left to TensorFlow, which decides their versions.
DISTRIBUTIONS = {
    "absl": "absl-py",
    "ai_edge_litert": "ai-edge-litert",
    "google": "tensorflow",
    "keras": "tensorflow",
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    for name in (*PACKAGES, "tests"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(ROOT / name, copy)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True, capture_output=True)
    (file,) = (copy / "dist").glob("*.whl")
    with zipfile.ZipFile(file) as archive:
        yield archive


def metadata(wheel, name):
    return wheel.read(f"tfx_passes-{__version__}.dist-info/{name}").decode()


def test_the_wheel_holds_the_three_packages_and_nothing_else(wheel):
    expected = {file.relative_to(ROOT).as_posix() for file in files_of(*PACKAGES)}
    expected |= {f"{package}/py.typed" for package in PACKAGES}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_console_script_runs(wheel):
    points = configparser.ConfigParser()
    points.read_string(metadata(wheel, "entry_points.txt"))
    module, function = points["console_scripts"]["tfx-passes"].split(":")
    script = f"import sys; sys.path[0] = {wheel.filename!r}; import {module} as m; m.{function}()"
    output = subprocess.check_output([sys.executable, "-c", script, "--version"], text=True)
    assert output == f"tfx-passes {__version__}\n"


def test_whatever_is_imported_is_declared(wheel):
    requirements = re.findall(r"Requires-Dist: ([\w-]+)(.*)", metadata(wheel, "METADATA"))
    declared = {name for name, rest in requirements if not re.search("extra == .dev", rest)}
    foreign = top_level_imports(*PACKAGES) - {*PACKAGES, *sys.stdlib_module_names}
    assert {DISTRIBUTIONS.get(name, name) for name in foreign} == declared


def bazel_dependencies(label):
    """The labels that a target depends on, at any distance."""
    folder, _, name = label.removeprefix("//").partition(":")
    (file,) = (ROOT / folder).glob("BUILD*")
    calls = (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call))
    rules = [{keyword.arg: keyword.value for keyword in call.keywords} for call in calls]
    (rule,) = (r for r in rules if getattr(r.get("name"), "value", None) == (name or folder))
    lists = (rule[key] for key in ("deps", "srcs") if isinstance(rule.get(key), ast.List))
    direct = {label for labels in lists for label in ast.literal_eval(labels)}
    return direct.union(*map(bazel_dependencies, direct))


@pytest.mark.parametrize("label", ["//examples", "//benchmarks", "//tests:helpers"])
def test_bazel_programs_get_what_they_import_and_every_pass(label):
    folder = label.removeprefix("//").partition(":")[0]
    ours = {name for name in top_level_imports(folder) - {folder} if (ROOT / name).is_dir()}
    assert {f"//{name}" for name in (*ours, *PACKAGES)} <= bazel_dependencies(label)
