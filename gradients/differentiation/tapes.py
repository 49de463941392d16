"""Taking the gradients of a traced function again, after passes have changed its forward part.

While the function is traced, each call of a tape leaves a note in the graph: an IdentityN of the
targets, their weights, the sources and the tape's own gradients.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from gradients.differentiation.pieces import Piece, bar
from tfx_passes._tf_private import set_attr, tensors_tracked_by
from tfx_passes.analysis.speculation import is_differentiable
from tfx_passes.ir import Builder, Module, Node, Value, ancestors
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass
from tfx_passes.rewriting.report import PassReport

# On a note: its number, its number of targets, and for each source, 1 if its gradient is sparse.
_NOTE = "_tfx_tape"
_UNRECORDED = "_tfx_unrecorded_{}"  # On the ops that the tape of this note did not see.
_numbers = itertools.count()


def noted_gradients(
    stock: Callable[..., Any], tape: Any, target: Any, sources: Any, *args: Any, **options: Any
) -> Any:
    """``stock(tape, target, sources, ...)``, by way of a note if that can be acted on."""
    graph, targets = tf.compat.v1.get_default_graph(), tf.nest.flatten(target)
    weights = args[0] if args else options.get("output_gradients")
    weights = [None] * len(targets) if weights is None else tf.nest.flatten(weights)
    is_plain = all(tf.is_symbolic_tensor(t) and t.graph is graph for t in targets)
    ops = graph.get_operations() if is_plain else []
    tracked = tensors_tracked_by(tape, [tensor for op in ops for tensor in op.outputs])
    result = stock(tape, target, sources, *args, **options)
    gradients, flat_sources = tf.nest.flatten(result), tf.nest.flatten(sources)
    slots = [slot for slot, gradient in enumerate(gradients) if gradient is not None]
    kinds = [isinstance(gradients[slot], tf.IndexedSlices) for slot in slots]
    parts = [tf.nest.flatten(gradients[slot], expand_composites=True) for slot in slots]
    if not (tracked and slots) or any(
        len(p) != 1 + 2 * k for p, k in zip(parts, kinds, strict=True)
    ):
        return result
    number = next(_numbers)
    for op in ops:
        if op.outputs and not any(tensor.ref() in tracked for tensor in op.outputs):
            set_attr(op, _UNRECORDED.format(number), [1])
    weights = [tf.ones_like(t) if w is None else w for t, w in zip(targets, weights, strict=True)]
    handles = [getattr(flat_sources[slot], "handle", flat_sources[slot]) for slot in slots]
    head = [*targets, *weights, *handles]
    noted = tf.identity_n([*head, *itertools.chain(*parts)])
    set_attr(noted[0].op, _NOTE, [number, len(targets), *map(int, kinds)])
    rest = iter(noted[len(head) :])
    for slot, is_sparse in zip(slots, kinds, strict=True):
        gradients[slot] = (
            tf.IndexedSlices(next(rest), next(rest), next(rest)) if is_sparse else next(rest)
        )
    return tf.nest.pack_sequence_as(result, gradients)


@dataclass(frozen=True)
class _Note:
    node: Node

    @property
    def is_sparse(self) -> Sequence[int]:
        return self.node.attrs[_NOTE][2:]

    @property
    def ends(self) -> list[Value]:
        """The targets, and then their weights."""
        return self.node.inputs[: 2 * self.node.attrs[_NOTE][1]]

    @property
    def sources(self) -> list[Value]:
        return self.node.inputs[len(self.ends) :][: len(self.is_sparse)]

    @property
    def head(self) -> int:
        return len(self.ends) + len(self.is_sparse)

    def forward_nodes(self) -> list[Node]:
        """What leads to the ends, and whatever has to run between two such nodes."""
        function, stops = self.node.function, {value.node for value in self.sources}
        found, pending = set(), [value.node for value in self.ends]
        while pending:
            if (
                (node := pending.pop()) not in found
                and node not in stops
                and node in function.nodes
            ):
                found.add(node)
                pending += [value.node for value in node.inputs]
        before = ancestors(found)
        for node in (order := function.sorted_nodes()):
            if node in before and not found.isdisjoint(node.predecessors()):
                found.add(node)
        return [node for node in order if node in found]

    def unrecorded(self, nodes: list[Node]) -> list[Node]:
        """Those that follow from the sources, and that the tape still took for constants."""
        mark, moving = _UNRECORDED.format(self.node.attrs[_NOTE][0]), set(self.sources)
        found = []
        for node in nodes:
            if node.op != "StopGradient" and not moving.isdisjoint(node.inputs):
                carrying = [value for value in node.outputs if is_differentiable(value)]
                if mark in node.attrs and carrying:
                    found.append(node)
                else:
                    moving.update(carrying)
        return found


def take_gradients_again(passes: list[Pass], context: Context) -> list[PassReport]:
    """Act on each note, and return what ``passes`` did to its forward part."""
    module, reports = context.module, []
    notes = [_Note(n) for f in module.functions() for n in f.sorted_nodes() if _NOTE in n.attrs]
    usable, claimed = [], set[Node]()
    for note in notes:
        nodes = note.forward_nodes()
        if any(value.node in nodes for value in note.sources):
            context.declined(note.node, "one source of this tape follows from another")
        elif note.unrecorded(nodes) and not claimed.isdisjoint(nodes):
            context.declined(note.node, "two tapes share ops, and did not record the same ones")
        else:
            usable.append(note)
            claimed.update(nodes)
    for note in usable:  # Without the tape's own gradients, pruning gives the plain forward part.
        builder, note.node.pinned = Builder(note.node.function), True
        for slot, value in enumerate(note.node.inputs[note.head :], note.head):
            note.node.set_input(
                slot, builder.op("Placeholder", dtype=value.dtype, shape=value.shape)
            )
    for note in usable:
        Prune().run_as_step(context)
        reports += _replace(note, passes, context)
    _remove_marks(module)
    if usable:
        context.changed("gradients taken again", len(usable))
        Prune().run_as_step(context)
    return reports


def _replace(note: _Note, passes: list[Pass], context: Context) -> list[PassReport]:
    nodes, function = note.forward_nodes(), note.node.function
    members, sources = set(nodes), list(dict.fromkeys(note.sources))
    used = [v for node in nodes for v in node.outputs if not members.issuperset(v.users)]
    count = len(note.ends) // 2
    piece = Piece(nodes, sources, note.ends[:count], [*note.ends[count:], *used])
    for node in note.unrecorded(nodes):
        for value in piece.copies[node].outputs:
            bar(value)
    reports = piece.prepare(passes, context)
    awaited = [before for node in nodes for before in node.controls if before not in members]
    builder = Builder(function, "gradient_tape", controls=awaited)
    slots = [sources.index(value) for value in note.sources]
    results, parts = piece.used_by(builder, _again, len(note.ends), slots, note.is_sparse)
    done = builder.barrier(value.node for value in (*results, *parts))
    for old, new in zip(used, results[len(note.ends) :], strict=True):
        new.shape = old.shape
        old.replace_uses(new, skip=members.intersection(old.users))
    for user in [user for node in nodes for user in node.control_users if user not in members]:
        user.add_controls([done])
    for node in nodes:
        node.erase()
    for slot, part in enumerate(parts, note.head):
        stand_in = note.node.inputs[slot].node
        note.node.set_input(slot, builder.cast(part, stand_in.output.dtype))
        note.node.outputs[slot].shape = part.shape
        stand_in.erase()
    note.node.pinned = False
    return reports


def _again(
    results: list[tf.Tensor],
    operands: list[tf.Tensor],
    count: int,
    slots: list[int],
    kinds: Iterable[int],
) -> list[list[tf.Tensor]]:
    targets, weights = results[: count // 2], results[count // 2 : count]
    sources = [operands[slot] for slot in slots]
    found = tf.gradients(targets, sources, weights, unconnected_gradients="zero")
    parts = []
    for gradient, is_sparse in zip(found, kinds, strict=True):
        if not (is_sparse and isinstance(gradient, tf.IndexedSlices)):
            gradient = tf.convert_to_tensor(gradient)
            if is_sparse:
                gradient = tf.IndexedSlices(
                    gradient, tf.range(tf.shape(gradient)[0]), tf.shape(gradient)
                )
        parts += tf.nest.flatten(gradient, expand_composites=True)
    return [results, parts]


def _remove_marks(module: Module) -> None:
    for node in [node for function in module.functions() for node in function.nodes]:
        node.attrs.pop(_NOTE, None)
        for key in [key for key in node.attrs if key.startswith(_UNRECORDED.format(""))]:
            del node.attrs[key]
