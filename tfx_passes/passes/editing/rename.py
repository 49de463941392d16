"""The ``rename`` pass."""

import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from tfx_passes.errors import UsageError, suggestion
from tfx_passes.ir import Module
from tfx_passes.ir.module import RESERVED_SIGNATURES
from tfx_passes.passes.editing import preparation, tensors
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, free_form

_T = TypeVar("_T")
_KEYWORD_ARGUMENT = re.compile(r"[A-Za-z]\w*", re.ASCII)


class _Name(NamedTuple):
    kind: str  # "input", "output" or "signature"
    signature: str  # Empty for the name of a signature.
    key: str

    def spellings(self) -> list[str]:
        return [self.key, f"{self.kind}:{self.key}", f"{self.signature}:{self.kind}:{self.key}"]


@dataclass(frozen=True)
class Rename(Pass):
    """Rename inputs, outputs and signatures.

        serving_default(x) -> {output_0}    ->    classify(image) -> {scores}

    That is `rename{x=image output_0=scores serving_default=classify}`. All pairs apply at once,
    in every signature. Where a name means several things, write `input:OLD`, `output:OLD` or
    `signature:OLD`; `SIGNATURE:input:OLD` touches one signature only. In a GraphDef, the names are
    those of the placeholders and the output nodes.
    """

    name = "rename"

    names: Mapping[str, str] = free_form("OLD=NEW")

    def __post_init__(self) -> None:
        if not self.names or not all(self.names.values()):
            raise ValueError("give each old name a new one, as in rename{old=new}")

    def run(self, module: Module, context: Context) -> None:
        if not preparation.can_edit_interface(module, context):
            return
        changes = self._plan(module)
        signatures = changes.pop(("signature", ""), {})
        if module.has_objects and not all(
            _objects_follow(module, *p, c) for p, c in changes.items()
        ):
            preparation.drop_objects(module, context)
        for (kind, name), keys in changes.items():
            if module.has_objects:
                preparation.own_entry_function(module, name)
            (_rename_inputs if kind == "input" else _rename_outputs)(module, name, keys)
            context.changed(f"{kind}s renamed", len(keys))
        for name in signatures:
            module.edit_signature(name)
        module.signatures = _renamed(module.signatures, signatures)
        context.changed("signatures renamed", len(signatures))

    def _plan(self, module: Module) -> dict[tuple[str, str], dict[str, str]]:
        """The new key for each old one, by kind and signature."""
        known = list(_names(module))
        changes: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for old, new in self.names.items():
            for name in _matches(module, known, old):
                if name.key in changes[name[:2]]:
                    raise UsageError(f"rename: the {name.kind} {name.key!r} is given two names")
                _check_usable(module, name, new)
                is_tensor = module.is_bare_graph and name.kind == "output"
                changes[name[:2]][name.key] = f"{new}:0" if is_tensor else new
        seen = set()
        for name in known:
            key = changes[name[:2]].get(name.key, name.key)
            if (after := name._replace(key=key)) in seen:
                where = f" of signature {name.signature!r}" if name.signature else ""
                raise UsageError(
                    f"rename: two {name.kind}s{where} would be called {key!r}; choose another name"
                )
            seen.add(after)
        pairs = {
            place: {o: n for o, n in keys.items() if o != n} for place, keys in changes.items()
        }
        return {place: keys for place, keys in pairs.items() if keys}


def _names(module: Module) -> Iterator[_Name]:
    for name, signature in module.signatures.items():
        if not module.is_bare_graph:
            yield _Name("signature", "", name)
        for kind, keys, composites in (
            ("input", signature.inputs, signature.composite_inputs),
            ("output", signature.outputs, signature.composite_outputs),
        ):
            plain = [key for key in keys if key.rpartition("/")[0] not in composites]
            yield from (_Name(kind, name, key) for key in (*plain, *sorted(composites)))


def _matches(module: Module, known: list[_Name], old: str) -> list[_Name]:
    texts = {old, f"{old}:0"} if module.is_bare_graph else {old}
    found = [name for name in known if not texts.isdisjoint(name.spellings())]
    if not found:
        pool = {text for name in known for text in name.spellings()[: old.count(":") + 1]}
        raise UsageError(
            f"rename: no input, output or signature is {old!r}. {suggestion(old, pool)}"
        )
    kinds = sorted({name.kind for name in found})
    if len(kinds) > 1:
        choices = " or ".join(repr(f"{kind}:{old}") for kind in kinds)
        raise UsageError(f"rename: {old!r} is ambiguous; write {choices}")
    return found


def _check_usable(module: Module, name: _Name, new: str) -> None:
    problem = None
    if module.is_bare_graph:
        is_own = name.key in (new, f"{new}:0")
        if not is_own and tensors.free_node_name(module.graph, new) != new:
            problem = "it is taken, or no name for a node"
    elif name.kind == "signature" and new.startswith(RESERVED_SIGNATURES):
        problem = "TensorFlow keeps such names for itself"
    elif name.kind == "input" and keyword.iskeyword(new):
        problem = "tf.saved_model.load cannot make an argument of a Python keyword"
    if name.kind != "signature" and _carries_state(module, name):
        problem = "it carries state, which is found by that name; rename before freezing"
    if problem:
        raise UsageError(f"rename: the {name.kind} {name.key!r} cannot become {new!r}: {problem}")


def _carries_state(module: Module, name: _Name) -> bool:
    prefix = "next_" if name.kind == "output" else ""
    return any(name.key == prefix + key for key in module.initial_state)


def _objects_follow(module: Module, kind: str, name: str, keys: dict[str, str]) -> bool:
    signature = module.signatures[name]
    # The loader alters other names, and may then sort them differently.
    arguments = [keys.get(key, key) for key in signature.inputs] if kind == "input" else []
    is_plain = all(map(_KEYWORD_ARGUMENT.fullmatch, arguments))
    return is_plain and preparation.entry_call(module, signature) is not None


def _renamed(items: Mapping[str, _T], keys: Mapping[str, str]) -> dict[str, _T]:
    return {keys.get(key, key): item for key, item in items.items()}


def _with_components(
    keys: dict[str, str], present: Iterable[str], composites: set[str]
) -> dict[str, str]:
    """``keys``, and what follows from them for the parts of sparse and ragged tensors."""
    parts = (key.rpartition("/") for key in present)
    return keys | {
        f"{owner}/{number}": f"{keys[owner]}/{number}"
        for owner, _, number in parts
        if owner in composites and owner in keys
    }


def _rename_inputs(module: Module, name: str, keys: dict[str, str]) -> None:
    signature, origin = module.signatures[name], module.edit_signature(name)
    keys = _with_components(keys, signature.inputs, signature.composite_inputs)
    signature.composite_inputs = {keys.get(key, key) for key in signature.composite_inputs}
    for old in keys.keys() & signature.inputs.keys():
        node = signature.inputs[old].node
        node.attrs.pop("_user_specified_name", None)  # tf2onnx would prefer it to the key.
        if module.is_bare_graph:
            node.name = keys[old]
    signature.inputs, origin.inputs = (
        _renamed(signature.inputs, keys),
        _renamed(origin.inputs, keys),
    )


def _rename_outputs(module: Module, name: str, keys: dict[str, str]) -> None:
    signature, origin = module.signatures[name], module.edit_signature(name)
    keys = _with_components(keys, signature.outputs, signature.composite_outputs)
    signature.composite_outputs = {keys.get(key, key) for key in signature.composite_outputs}
    for old, new in keys.items() if module.is_bare_graph else ():
        module.graph.result_names[signature.outputs[old]] = new
        node = module.graph.results[signature.outputs[old]].node
        if len(node.outputs) == 1 and not node.pinned:
            node.name = new.removesuffix(":0")
    signature.outputs = _renamed(signature.outputs, keys)
    origin.outputs = _renamed(origin.outputs, keys)
