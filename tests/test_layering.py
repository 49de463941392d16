import subprocess
import sys

import pytest

from tests.sources import PACKAGES, ROOT, files_of, imports_of, top_level_imports


def test_the_framework_does_not_import_the_packages_built_on_it():
    assert top_level_imports("tfx_passes") & set(PACKAGES) == {"tfx_passes"}


def test_control_flow_does_not_import_gradients():
    assert "gradients" not in top_level_imports("controlflow")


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
