import ast
import re
import subprocess
import sys

import pytest
import tensorflow as tf

from tests.sources import PACKAGES, ROOT, files_of, imports_of, module_name

# Lowest first. A module belongs to the longest name that it starts with, and may import from its
# own line and from those above it.
LAYERS = [
    "tfx_passes.errors tfx_passes._tf_private",
    "tfx_passes.ops",
    "tfx_passes.ir",
    "tfx_passes.ops.known tfx_passes.ops.slices tfx_passes.ops.axes",
    "tfx_passes.analysis tfx_passes.releases",
    "tfx_passes.rules",
    "tfx_passes.rewriting",
    "tfx_passes.lowerings",
    "tfx_passes.passes",
    "tfx_passes.formats",
    "controlflow",
    "tfx_passes.passes.editing tfx_passes.passes.layout",
    "gradients",
    "tfx_passes.backends",
    "tfx_passes.int8",
    "tfx_passes.catalog",
    "tfx_passes.manager",
    "tfx_passes.checking tfx_passes.pages",
    "tfx_passes.preprocessing",
    "tfx_passes.api tfx_passes.converting tfx_passes.hooks tfx_passes.testing",
    "tfx_passes",
]
LEVELS = {name: level for level, line in enumerate(LAYERS) for name in line.split()}


def level_of(name):
    return LEVELS.get(
        max((n for n in LEVELS if f"{name}.".startswith(f"{n}.")), key=len, default=0)
    )


def upward_imports(file, name):
    return sorted(n for n in imports_of(file) if (level_of(n) or 0) > level_of(name))


def test_no_module_imports_a_higher_layer():
    found = {file: upward_imports(file, module_name(file)) for file in files_of(*PACKAGES)}
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "code",
    [
        "def late():\n    import gradients.attach",
        "if TYPE_CHECKING:\n    from gradients import attach",
        "MODULES = ('gradients.attach',)",
    ],
)
def test_an_import_is_seen_wherever_it_hides(code, tmp_path):
    (tmp_path / "file.py").write_text(code)
    assert upward_imports(tmp_path / "file.py", "tfx_passes.ir.core") == ["gradients.attach"]


def test_families_of_ops_are_listed_only_in_the_tables():
    """Backends list what their consumer does, and lowerings and formulas what they cover."""
    exempt = re.compile(r"tfx_passes\.(ops|backends|lowerings)|gradients\.ops")
    found = []
    for file in (file for file in files_of(*PACKAGES) if not exempt.match(module_name(file))):
        tree = ast.parse(file.read_text(encoding="utf-8"))
        for node in (n for n in ast.walk(tree) if isinstance(n, ast.Set | ast.Tuple | ast.List)):
            names = [item.value for item in node.elts if isinstance(item, ast.Constant)]
            if sum(hasattr(tf.raw_ops, str(name)) for name in names) > 3:
                found.append(f"{file.name}:{node.lineno}")
    assert found == []


def test_tensorflow_internals_are_imported_in_one_file():
    importers = [
        file.relative_to(ROOT).as_posix()
        for file in files_of(*PACKAGES)
        if any(f"{name}.".startswith("tensorflow.python.") for name in imports_of(file))
    ]
    assert importers == ["tfx_passes/_tf_private.py"]


@pytest.mark.parametrize("words", [["--help"], ["transform", "--help"], ["--version"], ["nothing"]])
def test_help_and_usage_errors_import_neither_tensorflow_nor_numpy(words):
    command = [sys.executable, "-X", "importtime", "-m", "tfx_passes", *words]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "tfx_passes.cli.main" in imported
    assert not imported & {"tensorflow", "numpy"}


def test_only_the_backends_know_a_target_by_name():
    """Elsewhere a name may stand in a type that lists the choices, but in no comparison."""
    names = {"tflite", "onnx", "xla"}
    for file in files_of(*PACKAGES):
        tree = ast.parse(file.read_text(encoding="utf-8"))
        tests = (node for node in ast.walk(tree) if isinstance(node, ast.Compare))
        compared = {
            n.value for test in tests for n in ast.walk(test) if isinstance(n, ast.Constant)
        }
        assert "backends" in file.parts or not compared & names, file
