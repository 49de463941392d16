"""The ``fold-constants`` pass."""

import functools
import math
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.analysis.shapes import Fact, Shapes
from tfx_passes.analysis.weights import computation, readers
from tfx_passes.ir import Branch, Builder, Module, Node, Tensor, Value
from tfx_passes.ir.kernels import Operand, evaluate, infer_shapes, public_attrs
from tfx_passes.ir.regions import BRANCH_OPS, has_v1_control_flow
from tfx_passes.ops import traits
from tfx_passes.passes.cleanup.inline import inline_function
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, apply_rules
from tfx_passes.rewriting.passes import Pass
from tfx_passes.rewriting.patterns import Op

_NOT_FOLDED = traits.FEEDS | traits.IDENTITIES | BRANCH_OPS | {"Const", "NoOp"}
# Pure, but XLA's kernels draw other numbers than the CPU's, or the op is a message to XLA.
_COMPILER_DEPENDENT = re.compile(r"Stateless\w+|Xla\w+")


@dataclass(frozen=True)
class FoldConstants(Pass):
    """Compute now what does not depend on the inputs.

        y = x * (2 + 3)                  ->    y = x * 5
        shape(x)[1], with x: [?, 4]      ->    4
        if true: f(x) else: g(x)         ->    f(x)

    Ops with effects are never run, and neither are random ops or those with a custom gradient.
    A result may take the room that its operands give up, or `max-bytes` if that is more. So a
    weight that other ops read too is never stored a second time.
    """

    name = "fold-constants"
    shares_analyses = True

    max_bytes: int = 4096

    def run(self, module: Module, context: Context) -> None:
        while True:
            folder = _Folder(self.max_bytes, context.shapes, context.effects, module)
            apply_rules(folder.rules(), context)
            if not folder.has_shown_more:
                return


@dataclass
class _Folder:
    max_bytes: int
    shapes: Shapes
    effects: Effects
    module: Module
    # A branch was taken apart, or a constant was found, from which more shapes may follow.
    has_shown_more: bool = False
    # What was computed from large constants, so that equal nodes get the very same tensors.
    _results: dict[Hashable, list[Tensor]] = field(default_factory=dict)
    # Those of them that several nodes are to get. Their readers are known only in the next round.
    _unsettled: set[Tensor] = field(default_factory=set)

    @functools.cached_property
    def _computations(self) -> dict[Tensor, list[Hashable | None]]:
        return {w: list(map(computation, nodes)) for w, nodes in readers(self.module).items()}

    def rules(self) -> Iterator[Rule]:
        yield Rule(Op(BRANCH_OPS), self._decide, "branches decided", if_protected="skip")
        yield Rule(Op(None, where=self._is_work), self._fold, "nodes folded", if_protected="skip")
        products = Op(traits.MATRIX_PRODUCTS, where=_turned_weights)
        yield Rule(products, _read_turned, "transposes absorbed", if_protected="skip")

    def _is_work(self, node: Node) -> bool:
        if node.op in _NOT_FOLDED or node.has_custom_gradient:
            return False
        return any(value.users for value in node.outputs) and self.effects.of(node).is_pure

    def _decide(self, node: Node, context: Context) -> bool:
        is_decided = _take_known_branch(Branch(node), self.effects)
        self.has_shown_more |= is_decided
        return is_decided

    def _fold(self, node: Node, context: Context) -> list[Value] | None:
        known = [_known_integers(value, self.shapes[value]) for value in node.outputs]
        tensors = [tensor for tensor in known if tensor is not None]
        if len(tensors) < len(known):
            if not all(value.constant() for value in node.inputs):
                return None
            if context.needs.takes_graph_as_is and traits.UNFOLDED_MARK not in node.attrs:
                context.invalidate()  # What is legal depends on the mark.
                node.attrs[traits.UNFOLDED_MARK] = True  # It goes with the node if that is folded.
            tensors = self._evaluate(node)
            self.has_shown_more |= any(map(_tells_shapes, tensors, node.outputs))
        return _as_constants(node, tensors) if tensors else None

    def _evaluate(self, node: Node) -> list[Tensor]:
        operands = [tensor for value in node.inputs if (tensor := value.constant()) is not None]
        if (
            node.callees()
            or _COMPILER_DEPENDENT.fullmatch(node.op)
            or traits.QUANTIZATION_MARKS.fullmatch(node.op)
            or any(v.dtype in (tf.variant, tf.resource) for v in (*node.inputs, *node.outputs))
        ):
            return []
        size = _result_bytes(node, operands)
        if size is None:
            return []
        if size <= self.max_bytes:
            return _evaluated(node, operands)
        if _changes_nothing(node):
            self.has_shown_more = True
            self._unsettled.add(operands[0])
            return operands[:1]
        if (key := computation(node)) not in self._results:
            if not self._unsettled.isdisjoint(operands):
                return []
            if size > sum(map(self._room_from, operands)):
                raise DeclineError(
                    f"its result would take {size} bytes; raise max-bytes to fold it"
                )
            self._results[key] = _evaluated(node, operands)
            if any(self._computations.get(tensor, []).count(key) > 1 for tensor in operands):
                self._unsettled.update(self._results[key])
                self.has_shown_more = True
        return self._results[key]

    def _room_from(self, operand: Tensor) -> int:
        """A weight goes only if all its readers are folded, so they share its room."""
        computations = {1} if operand.is_small else set(self._computations.get(operand, [1]))
        return 0 if None in computations else operand.stored_bytes // len(computations)


def _evaluated(node: Node, operands: list[Tensor]) -> list[Tensor]:
    results = evaluate(node, operands)
    if results is None:
        raise DeclineError("its kernel fails on these constants, or may not be run now")
    return results


def _changes_nothing(node: Node) -> bool:
    if node.op == "Transpose":
        order = node.inputs[1].constant()
        return order is not None and order.numpy().tolist() == list(range(order.size))
    if node.op not in traits.RESHAPES | traits.COPIES - traits.NUMERIC_CHECKS:
        return False
    return bool(node.output.shape.is_fully_defined() and node.output.shape == node.inputs[0].shape)


def _turned_weights(product: Node) -> Value | None:
    """The real matrix whose transpose, which was not folded, is the second factor."""
    node = product.inputs[1].source().node
    while not node.is_protected and _changes_nothing(node):
        node = node.inputs[0].source().node
    if node.op != "Transpose" or node.is_protected or node.output.dtype.is_complex:
        return None
    weights, order = (value.constant() for value in node.inputs)
    is_turned = weights and not weights.is_small and order and order.numpy().tolist() == [1, 0]
    return node.inputs[0] if is_turned else None


def _read_turned(product: Node, context: Context) -> bool:
    weights, flag = _turned_weights(product), traits.MATRIX_PRODUCTS[product.op][1]
    assert weights is not None
    product.set_input(1, weights)
    product.attrs[flag] = not product.attrs[flag]
    return True


def _tells_shapes(tensor: Tensor, value: Value) -> bool:
    """Whether shape inference could learn something from ``value`` being ``tensor``."""
    is_read = tensor.is_small and (tensor.dtype.is_integer or tensor.shape == ())
    return is_read or not value.shape.is_fully_defined()


def _result_bytes(node: Node, operands: list[Tensor]) -> int | None:
    """The size of the results, if it can be known without running the op."""
    described = tuple(Operand(t.dtype, t.shape, t if t.is_small else None) for t in operands)
    shapes = infer_shapes(node.op, public_attrs(node.attrs), described)
    if shapes is None:
        return None
    if node.op in ("BroadcastGradientArgs", "ListDiff", "Where"):  # The values decide the size.
        return sum(8 * len(tensor.shape) * tensor.size for tensor in operands)
    total = 0
    for dims, value in zip(shapes, node.outputs, strict=True):
        if dims is None or None in dims:
            return None
        total += math.prod(d or 0 for d in dims) * np.dtype(value.dtype.as_numpy_dtype).itemsize
    return total


def _known_integers(value: Value, fact: Fact) -> Tensor | None:
    if fact.contents is None or not all(isinstance(entry, int) for entry in fact.contents):
        return None
    return Tensor.of(np.reshape(np.array(fact.contents), fact.shape.as_list()), value.dtype)


def _as_constants(node: Node, tensors: list[Tensor]) -> list[Value]:
    builder = Builder.replacing(node)
    # Effects may come before the operands; `prune` drops the edges where none do.
    builder.controls += [v.node for v in node.inputs if v.node.op != "Const" or v.node.controls]
    constants = [builder.constant(tensor) for tensor in tensors]
    for constant in constants:
        constant.node.name = node.name
    return constants


def _take_known_branch(branch: Branch, effects: Effects) -> bool:
    selector, functions = branch.selector.constant(), branch.functions
    if selector is None or selector.shape != () or selector.dtype == tf.string:
        return False
    choice = selector.numpy().item()
    if branch.is_case:
        taken = functions[choice if 0 <= choice < len(functions) else -1]
    else:
        taken = functions[0 if choice else 1]
    if taken.sealed or has_v1_control_flow(taken):
        return False
    inline_function(branch.node, taken, branch.operands, effects)
    return True
