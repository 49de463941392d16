"""The project's Python files and what they import, for the tests of its structure."""

import ast
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("tfx_passes", "controlflow", "gradients")


def files_of(*folders):
    return sorted(file for folder in folders for file in (ROOT / folder).rglob("*.py"))


def imports_of(file):
    """The full name of everything that ``file`` imports, at any depth of its code."""
    names = set()
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def top_level_imports(*folders):
    return {name.partition(".")[0] for file in files_of(*folders) for name in imports_of(file)}
