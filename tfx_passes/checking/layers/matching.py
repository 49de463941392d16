"""Which tensor of one model stands for which of another.

Values never decide, since they are what is in question. In this order of trust, two tensors match
if the same op computes them from tensors that match, if they have the same name, or if matching
ops read them in the same place.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

import tensorflow as tf

from tfx_passes.analysis.effects import is_handle
from tfx_passes.ir import Module, Value, ancestors, region_of
from tfx_passes.ops import traits

# Inlining puts the call's name in front, and writing may turn slashes into underscores.
_CALL = re.compile(r"(?<![^/_(])((Stateful)?PartitionedCall(_\d+)?|group_\d+(_\d+)?)[/_]")
# These are numbered anew whenever a model is written.
_ANONYMOUS = re.compile(r"(.*/)?IdentityN?(_\d+)*")


class Tensors:
    """What one signature computes from its inputs, in graph order and without mere copies."""

    def __init__(self, module: Module, signature: str) -> None:
        self.inputs = module.signatures[signature].inputs
        outputs = module.outputs_of(module.signatures[signature])
        self.outputs = {key: value.source() for key, value in outputs.items()}
        running = ancestors(value.node for value in outputs.values())
        self.order: dict[Value, list[str]] = {value: [] for value in self.inputs.values()}
        for node in (node for node in module.graph.sorted_nodes() if node in running):
            is_fed = any(value.source() in self.order for value in node.inputs)
            if is_fed or (node.inputs and not self.inputs):
                for value in node.outputs:
                    is_copy = value.source() is not value
                    if not is_copy or value.source() in self.order:
                        self.order.setdefault(value.source(), []).extend(_names(value))

    def operands(self, value: Value) -> list[Value | None]:
        """None stands for a weight or a constant."""
        return [v.source() if v.source() in self.order else None for v in value.node.inputs]

    def unique(self, keys: Callable[[Value], Iterator[Hashable]]) -> dict[Hashable, Value]:
        """The keys that belong to one tensor only."""
        owners = defaultdict(set)
        for value in self.order:
            for key in keys(value):
                owners[key].add(value)
        return {key: values.pop() for key, values in owners.items() if len(values) == 1}

    def computations(self, value: Value) -> Iterator[Hashable]:
        if value.node.inputs and not region_of(value.node):
            yield value.node.op, value.index, tuple(self.operands(value))

    def names(self, value: Value) -> Iterator[Hashable]:
        for name in self.order[value]:
            yield name
            yield "without calls", _CALL.sub("", name).replace("/", "_")


def short_name(value: Value) -> str:
    """The name that the model's author knows."""
    name = _CALL.sub("", value.node.name)
    return f"{name}:{value.index}" if len(value.node.outputs) > 1 else name


def _names(value: Value) -> list[str]:
    node = value.node
    if region := region_of(node):  # Passes add and drop slots, so go by what fills this one.
        inner = region.producers[0].results[value.index].source()
        return [f"{node.name}({inner.name})"]
    return [] if _ANONYMOUS.fullmatch(node.name) else [value.name]


def is_worth_comparing(value: Value) -> bool:
    """Whether ``value`` is an ordinary tensor, and more than an input handed on."""
    region = region_of(value.node)
    is_handed_on = not value.node.inputs or (region and region.forwarded_operand(value.index))
    return not (is_handed_on or is_handle(value) or value.dtype == tf.variant)


def match(ours: Tensors, theirs: Tensors) -> dict[Value, Value]:
    """Their tensor for each of ours that has one, in our graph's order."""
    pairs: dict[Value, Value] = {}
    taken: set[Value] = set()

    def pair(mine: Value | None, other: Value | None) -> None:
        if mine and other and mine not in pairs and other not in taken:
            pairs[mine] = other
            taken.add(other)

    for key, value in ours.inputs.items():
        pair(value, theirs.inputs.get(key))
    my_ops, their_ops = (side.unique(side.computations) for side in (ours, theirs))
    my_names, their_names = (side.unique(side.names) for side in (ours, theirs))
    for value in ours.order:
        operands = ours.operands(value)
        is_unique = any(key in my_ops for key in ours.computations(value))
        if is_unique and all(operand in pairs for operand in filter(None, operands)):
            translated = tuple(operand and pairs[operand] for operand in operands)
            pair(value, their_ops.get((value.node.op, value.index, translated)))
        for name in ours.names(value):
            pair(my_names.get(name), their_names.get(name))

    for key, value in ours.outputs.items():
        pair(value, theirs.outputs.get(key))
    for value in reversed(ours.order):
        other = pairs.get(value)
        if other is None or other.node.op != value.node.op or region_of(value.node):
            continue
        mine, their = ours.operands(value), theirs.operands(other)
        unmatched = [operand for operand in mine if operand and operand not in pairs]
        if len(mine) == len(their) and (
            len(unmatched) == 1 or value.node.op not in traits.COMMUTATIVE
        ):
            for operand, counterpart in zip(mine, their, strict=True):
                pair(operand, counterpart)
    return {value: pairs[value] for value in ours.order if value in pairs}
