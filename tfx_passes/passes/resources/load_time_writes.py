"""The ``run-load-time-writes`` pass."""

from dataclasses import dataclass

from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.variables import Uses, handle_uses
from tfx_passes.ir import Builder, Module, Node, Tensor, Value, Variable, ancestors
from tfx_passes.ir.kernels import evaluate
from tfx_passes.ops import traits
from tfx_passes.ops.state import VARIABLE_DECLARATIONS
from tfx_passes.passes.cleanup.keep_signatures import (
    fetched_nodes,
    reduce_to_signatures,
    why_not_reducible,
)
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError
from tfx_passes.rewriting.passes import Pass

# For each write, the sign with which its operand is added to the old value, if it is.
_WRITES = {
    f"Assign{kind}{ending}": sign
    for kind, sign in (("", None), ("Add", 1), ("Sub", -1))
    for ending in ("", "VariableOp")
}


@dataclass(frozen=True)
class RunLoadTimeWrites(Pass):
    """Store what a TF1 model assigns to its variables each time that it is loaded.

        when loading: v = 2 * w    ->    v is saved with that value

    Local variables get their first values this way, and can then be frozen like any other. The
    model is reduced as by `keep-signatures`.
    """

    name = "run-load-time-writes"

    def run(self, module: Module, context: Context) -> None:
        at_load = ancestors(node for node in module.setup if not _named_variable(node))
        writes = [
            node for node in module.graph.sorted_nodes() if node in at_load and node.op in _WRITES
        ]
        if module.has_objects or not writes or why_not_reducible(module):
            return
        loading, done = _Loading(module, at_load), []
        for write in writes:
            try:
                loading.run(write)
                done.append(write)
            except DeclineError as reason:
                context.declined(write, str(reason))
        if not done:
            return
        stored = {variable.handle: variable for variable in module.variables}
        for write in done:
            handle, value = write.inputs[0], loading.written[write.inputs[0]]
            if handle in stored:
                stored[handle].value = value
            else:
                module.variables.append(Variable(handle.node.name, handle, value))
                module.setup = [
                    node for node in module.setup if _named_variable(node) is not handle
                ]
            for output in write.outputs:
                output.replace_uses(Builder.replacing(write).constant(value))
            if write in module.setup:
                write.become("NoOp", [], {})
                write.outputs = []
            else:
                write.retire()
        module.signatures_only = False  # What only those writes needed has to go too.
        reduce_to_signatures(module, context)
        context.changed("writes stored", len(done))


def _named_variable(node: Node) -> Value | None:
    """The loader knows a local variable by the names of its handle and of a plain read."""
    while node.op in ("Identity", "ReadVariableOp") and not node.controls:
        node = node.inputs[0].node
    return node.output if node.op in VARIABLE_DECLARATIONS else None


class _Loading:
    """What the loader computes, as far as that is the same each time."""

    def __init__(self, module: Module, at_load: set[Node]) -> None:
        self.written: dict[Value, Tensor] = {}
        self._assets, self._effects = module.assets, Effects()
        self._stored = {variable.handle: variable.value for variable in module.variables}
        self._called = ancestors(
            node
            for signature in module.signatures.values()
            for node in fetched_nodes(module, signature)
        )
        handles = [node.output for node in at_load if node.op in VARIABLE_DECLARATIONS]
        self._uses = handle_uses(module, handles, at_load, self._effects)

    def run(self, write: Node) -> None:
        handle, sign = write.inputs[0], _WRITES[write.op]
        uses = self._uses.get(handle, Uses())
        is_alone = uses.writes == [write] and not uses.escapes and not uses.regions
        if write in self._called or not is_alone:
            raise DeclineError("it is not the one write that its variable gets just from loading")
        if not all(write in ancestors([read]) for read in uses.reads):
            raise DeclineError("its variable is also read while loading, perhaps before this write")
        value = self._value_of(write.inputs[1])
        if sign:
            if handle not in self._stored:
                raise DeclineError("its variable has no value before it")
            value = Tensor.of(self._stored[handle].numpy() + sign * value.numpy(), value.dtype)
        self.written[handle] = value

    def _value_of(self, wanted: Value) -> Tensor:
        values = {
            h: self._stored[h]
            for h, uses in self._uses.items()
            if h in self._stored and not uses.writes
        }
        values |= self.written
        needed = ancestors([wanted.node])
        for node in (node for node in wanted.node.function.sorted_nodes() if node in needed):
            if node.op in _WRITES and node.inputs[0] in self.written:
                values |= dict.fromkeys(node.outputs, self.written[node.inputs[0]])
            elif values.keys() >= set(node.inputs):
                results = self._results(node, [values[value] for value in node.inputs])
                values |= dict(zip(node.outputs, results, strict=False))
        if wanted not in values:
            raise DeclineError("its value may differ from one loading to the next")
        return values[wanted]

    def _results(self, node: Node, operands: list[Tensor]) -> list[Tensor]:
        if node.op == "Const":  # The loader feeds the path of an asset in its place.
            return [] if node in self._assets else [node.attrs["value"]]
        if node.op in traits.IDENTITIES or node.op == "ReadVariableOp":
            return operands
        is_plain = node.op not in traits.FEEDS | VARIABLE_DECLARATIONS and not node.callees()
        effect = self._effects.of(node)
        is_repeatable = effect.is_pure or (
            any(v.is_ref for v in node.inputs) and not effect.must_run
        )
        return (is_plain and is_repeatable and evaluate(node, operands)) or []
