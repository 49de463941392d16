"""The names under which variables become inputs and outputs."""

import keyword
import re
from collections.abc import Iterable

from tfx_passes.ir import Module, Variable

NEXT = "next_"
# State is passed by keyword: to signatures, and by those who store it, to numpy.savez.
_RESERVED = frozenset({*keyword.kwlist, "self", "file", "allow_pickle"})


def state_names(module: Module, variables: Iterable[Variable]) -> dict[Variable, str]:
    """Neither NAME nor next_NAME is the name of anything else: ONNX has one namespace for all."""
    taken = {*_RESERVED, *module.initial_state}
    for signature in module.signatures.values():
        taken.update(key.lower() for key in (*signature.inputs, *signature.outputs))
    names = {}
    suffixes: dict[str, int] = {}
    for variable in sorted(variables, key=lambda variable: variable.name):
        name = stem = identifier(variable.name)
        while name in taken or NEXT + name in taken:
            suffixes[stem] = suffixes.get(stem, 0) + 1
            name = f"{stem}_{suffixes[stem]}"
        taken.update((name, NEXT + name))
        names[variable] = name
    return names


def identifier(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    return name if name[:1].isalpha() else f"state_{name}".rstrip("_")
