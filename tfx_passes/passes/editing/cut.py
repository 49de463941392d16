"""The ``cut`` pass."""

from dataclasses import dataclass, field

from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.errors import RefusedError, UsageError
from tfx_passes.ir import (
    Builder,
    Call,
    Function,
    Module,
    Node,
    Signature,
    Value,
    ancestors,
    regions_in,
)
from tfx_passes.ops.tf1 import V1_CONTROL_FLOW
from tfx_passes.passes.cleanup.inline import inline_function, why_not_inlined
from tfx_passes.passes.cleanup.keep_signatures import (
    chosen_signatures,
    drop_unserved,
    fetched_nodes,
)
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.passes.editing import preparation, tensors
from tfx_passes.passes.editing.extraction import extract
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass

# On an Identity that stands for a named tensor while the nodes around it are copied.
_MARK = "_cut"


@dataclass(frozen=True)
class _End:
    """One new input or output, as the user wrote it."""

    is_input: bool
    key: str
    tensor: str

    def is_old_output(self, signature: Signature) -> bool:
        return not self.is_input and self.tensor in signature.outputs


@dataclass
class _Part:
    """What is to be left of a signature: the mark for each key, or None for an old output."""

    inputs: dict[str, str | None] = field(default_factory=dict)
    outputs: dict[str, str | None] = field(default_factory=dict)
    old_keys: dict[str, str] = field(default_factory=dict)
    tensor_names: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cut(Pass):
    """Keep the part of the model between named tensors.

        y = head(body(decode(x)))    ->    features = body(pixels)

    That is `cut{inputs=pixels=decode:0 outputs=features=body:0}`. Each option lists `TENSOR` or
    `NAME=TENSOR`, with commas; an output can also be one of the present ones. Without `outputs`
    the present ones stay. Old inputs stay as far as they are needed, and so do writes to the
    variables that the remaining part reads. Every signature that computes all of the tensors is
    cut, or only the one in `signature`. The model is reduced as by `keep-signatures`.
    """

    name = "cut"

    inputs: str = ""
    outputs: str = ""
    signature: str = ""

    def __post_init__(self) -> None:
        if not self._ends() or not all(end.tensor for end in self._ends()):
            raise ValueError("name the tensors to cut at, as in cut{inputs=NODE:0 outputs=NODE:0}")

    def _ends(self) -> list[_End]:
        return [
            _End(is_input, *item.rpartition("=")[::2])
            for is_input, items in ((True, self.inputs), (False, self.outputs))
            for item in filter(None, items.split(","))
        ]

    def run(self, module: Module, context: Context) -> None:
        if not preparation.can_edit_interface(module, context):
            return
        names = self._signatures_to_cut(module)
        if module.has_objects:
            preparation.drop_objects(module, context)
        # All are marked first, since converting control flow drops what nothing needs.
        parts = {name: self._mark(module, name) for name in names}
        needed = ancestors([module.graph.exit, *_marks(module)])
        if any(node.op in V1_CONTROL_FLOW for node in needed) and (
            reason := preparation.convert_v1_control_flow(module, context)
        ):
            raise RefusedError(f"{self.name}: {reason}")
        _inline_calls(module, [module.signatures[name] for name in names])
        marks, shapes = _take_marks(module), Shapes(module)
        for value in marks.values():
            value.shape = shapes[value].shape
        for name, part in parts.items():
            _cut(module, name, part, marks, context)
        preparation.drop_objects(module, context)
        drop_unserved(module)
        Prune().run_as_step(context)
        for name, part in parts.items():
            _keep_tensor_names(module, module.signatures[name], part.tensor_names)

    def _signatures_to_cut(self, module: Module) -> list[str]:
        signatures = chosen_signatures(module, [self.signature], self.name)
        names = list(signatures)
        for end in self._ends():
            having = [
                name
                for name, signature in signatures.items()
                if end.is_old_output(signature)
                or tensors.locate(module, signature, end.tensor, self.name)
            ]
            if not having:
                raise tensors.unknown_tensor(module, [*signatures.values()], end.tensor, self.name)
            names = [name for name in names if name in having]
        if not names:
            raise UsageError(f"{self.name}: no one signature computes all of these tensors")
        return names

    def _mark(self, module: Module, name: str) -> _Part:
        """Put a marked Identity after each tensor."""
        signature, part = module.signatures[name], _Part()
        ends = self._ends()
        if all(end.is_input for end in ends):
            ends += [_End(False, "", key) for key in signature.outputs]
        # A tensor that is both gets its input's mark last, and so nearest to it.
        for number, end in enumerate(sorted(ends, key=lambda end: end.is_input)):
            keys = part.inputs if end.is_input else part.outputs
            if end.is_old_output(signature):
                key, mark = end.key or end.tensor, None
                part.old_keys[key] = end.tensor
                tensor_name = module.graph.result_names[signature.outputs[end.tensor]]
            else:
                located = tensors.locate(module, signature, end.tensor, self.name)
                assert located is not None
                key, mark = end.key or _default_key(module, located), f"{number}/{name}"
                _insert_mark(tensors.own_callees(located).value, mark)
                tensor_name = "" if located.site.around else located.name
            if key in keys:
                raise UsageError(f"{self.name}: {key!r} is given twice; write NAME=TENSOR")
            keys[key] = mark
            if tensor_name and not (end.is_input or end.key):
                part.tensor_names[key] = tensor_name
        return part


def _default_key(module: Module, located: tensors.Located) -> str:
    return located.site.path if module.is_bare_graph and not located.index else located.default_key


def _insert_mark(value: Value, mark: str) -> None:
    copy = Builder(value.node.function).identity(value)
    copy.node.name, copy.node.attrs[_MARK] = f"{value.node.name}_cut", mark
    copy.node.pinned = True
    value.replace_uses(copy, skip=[copy.node])


def _is_mark(node: Node) -> bool:
    return node.op == "Identity" and _MARK in node.attrs


def _marks(module: Module) -> list[Node]:
    return list(filter(_is_mark, module.graph.nodes))


def _take_marks(module: Module) -> dict[str, Value]:
    found = {}
    for node in _marks(module):
        found[node.attrs.pop(_MARK)], node.pinned = node.output, False
    return found


def _inline_calls(module: Module, signatures: list[Signature]) -> None:
    """Bring the marks to the top-level graph, and show what depends on what."""
    effects, marked = Effects(module), set[Function]()
    for function in module.functions():
        if any(_is_mark(node) or not marked.isdisjoint(node.callees()) for node in function.nodes):
            marked.add(function)
    while True:
        roots = [node for signature in signatures for node in fetched_nodes(module, signature)]
        needed = ancestors([*roots, *_marks(module)])
        calls = [
            call
            for call in regions_in(module.graph)
            if isinstance(call, Call)
            and call.node in needed
            and (call.callee in marked or not why_not_inlined(call))
        ]
        if not calls:
            return
        for call in calls:
            inline_function(call.node, call.callee, call.operands, effects)


def _cut(module: Module, name: str, part: _Part, marks: dict[str, Value], context: Context) -> None:
    signature, origin, graph = module.signatures[name], module.edit_signature(name), module.graph
    inputs = {key: marks[mark] for key, mark in part.inputs.items() if mark}
    old_outputs = module.outputs_of(signature)
    outputs = {
        key: marks[mark] if mark else old_outputs[part.old_keys[key]]
        for key, mark in part.outputs.items()
    }
    piece = extract(module, signature, list(inputs.values()), list(outputs.values()))
    kept = _needed_inputs(signature, piece.old_inputs)
    signature.inputs = dict(kept)
    for key, value in inputs.items():
        if value not in piece.new_inputs:
            raise UsageError(f"cut: no output depends on the input {key!r}; leave it out")
        if key in kept:
            raise UsageError(f"cut: the old input {key!r} is still needed; write NAME=TENSOR")
        fed = signature.inputs[key] = piece.new_inputs[value]
        is_own_name = module.is_bare_graph and key == value.node.inputs[0].node.name
        fed.node.name = key if is_own_name else tensors.free_node_name(graph, key)
    signature.outputs = {
        key: tensors.add_result(graph, value, f"{tensors.free_node_name(graph, key)}:0")
        for key, value in zip(outputs, piece.outputs, strict=True)
    }
    signature.call = None
    whole = {key.rpartition("/")[0] for key in old_outputs.keys() - outputs.keys()}
    if broken := signature.composite_outputs & whole & {key.rpartition("/")[0] for key in outputs}:
        raise UsageError(f"cut: keep all parts of the output {min(broken)!r}, or write NAME=PART")
    signature.composite_outputs -= whole
    origin.inputs = {key: was for key, was in origin.inputs.items() if key in kept}
    origin.outputs = {
        k: origin.outputs[old] for k, old in part.old_keys.items() if old in origin.outputs
    }
    context.changed("signatures cut")
    context.note(
        f"signature {name!r} takes {sorted(signature.inputs)} and returns {sorted(outputs)}"
    )
    if lost := piece.lost_effects:
        context.note(f"effects that {name!r} no longer has: {len(lost)}, such as {lost[0].name!r}")


def _needed_inputs(signature: Signature, needed: set[Value]) -> dict[str, Value]:
    """A sparse or ragged input stays whole, or not at all."""
    keys = {key for key, value in signature.inputs.items() if value in needed}
    signature.composite_inputs &= {key.rpartition("/")[0] for key in keys}
    return {
        key: value
        for key, value in signature.inputs.items()
        if key in keys or key.rpartition("/")[0] in signature.composite_inputs
    }


def _keep_tensor_names(module: Module, signature: Signature, names: dict[str, str]) -> None:
    """Let outputs be fetched as before, unless another signature still uses those names."""
    graph, own = module.graph, set(signature.outputs.values())
    others = (name for slot, name in enumerate(graph.result_names) if slot not in own)
    taken = {name.partition(":")[0] for name in others} | {n.name for n in graph.nodes if n.pinned}
    for key, name in names.items():
        if name.partition(":")[0] not in taken and name not in graph.result_names:
            graph.result_names[signature.outputs[key]] = name
    if module.is_bare_graph:
        signature.outputs = {graph.result_names[slot]: slot for slot in signature.outputs.values()}
