"""The project's Python files and what they import, for the tests of its structure."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("tfx_passes", "controlflow", "gradients")


def files_of(*folders):
    return sorted(file for folder in folders for file in (ROOT / folder).rglob("*.py"))


def module_name(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports_of(file):
    """The full name of everything that ``file`` imports, at any depth of its code.

    A string that spells the name of one of our modules counts too, as it can be imported.
    """
    names = set()
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and _is_our_module(node.value):
            names.add(node.value)
    return names


def _is_our_module(text):
    if not (isinstance(text, str) and re.fullmatch(rf"({'|'.join(PACKAGES)})(\.\w+)+", text)):
        return False
    path = ROOT.joinpath(*text.split("."))
    return path.is_dir() or path.with_suffix(".py").exists()


def top_level_imports(*folders):
    return {name.partition(".")[0] for file in files_of(*folders) for name in imports_of(file)}
