"""Values, nodes and functions, and the edits that keep their links consistent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfx_passes.errors import InvalidGraphError
from tfx_passes.ir import attrs as attr_codec
from tfx_passes.ir.attrs import UNKNOWN_SHAPE
from tfx_passes.ir.op_defs import REFERENCE_OFFSET, may_call
from tfx_passes.ir.tensor import Tensor
from tfx_passes.ops import traits
from tfx_passes.ops.tf1 import MERGES, NEXT_ITERATIONS

# Ops that exist only in the IR.
PARAM = "%param"
RETURN = "%return"
DIRECT_CALL = "%call"  # A node whose op is the name of a function.

Spec = tuple[tf.DType, tf.TensorShape]


class Value:
    """One output of a node."""

    __slots__ = ("_shape", "dtype", "handle_data", "index", "node", "users")

    def __init__(
        self, node: Node, index: int, dtype: tf.DType, shape: tf.TensorShape | None
    ) -> None:
        self.node = node
        self.index = index
        self.dtype = dtype
        self._shape = shape
        self.users: dict[Node, None] = {}
        self.handle_data: tuple[Spec, ...] = ()  # What a resource holds.

    @property
    def shape(self) -> tf.TensorShape:
        """What is statically known of the shape."""
        if self._shape is None:
            self._shape = self.node.saved_shape(self.index)
        return self._shape

    @shape.setter
    def shape(self, shape: tf.TensorShape) -> None:
        self.node.detach_proto()
        self._shape = shape

    @property
    def spec(self) -> Spec:
        return self.dtype, self.shape

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.index}"

    @property
    def is_ref(self) -> bool:
        """Whether this is a TF1 reference, whose content depends on when it is read."""
        return self.dtype.as_datatype_enum > REFERENCE_OFFSET

    def source(self) -> Value:
        """The same tensor, before any Identity."""
        value = self
        while value.node.op in traits.IDENTITIES:
            operand = value.node.inputs[value.index]
            if operand.is_ref or value.node.pinned or value.node.has_custom_gradient:
                break
            value = operand
        return value

    def constant(self) -> Tensor | None:
        """The tensor, if it comes straight from a Const."""
        node = self.source().node
        return node.attrs["value"] if node.op == "Const" and not node.pinned else None

    def replace_uses(self, other: Value, skip: Iterable[Node] = ()) -> None:
        """Make every user, but those in ``skip``, read ``other`` instead."""
        skipped = set(skip)
        for user in list(self.users) if other is not self else ():
            if user not in skipped:
                user.inputs[:] = [other if value is self else value for value in user.inputs]
                other.users[user] = None
                del self.users[user]

    def __repr__(self) -> str:
        return f"<Value {self.name}>"


class Node:
    """An op with its operands, results, attributes and control edges.

    Read ``inputs`` and ``controls`` freely, but change them through the methods.
    """

    __slots__ = (
        "_attrs",
        "control_users",
        "controls",
        "device",
        "function",
        "inputs",
        "name",
        "op",
        "outputs",
        "pinned",
        "proto",
    )

    def __init__(
        self, function: Function, op: str, name: str, attrs: dict[str, Any] | None, device: str = ""
    ) -> None:
        self.function = function
        self.op = op
        self.name = name  # A hint; export makes names unique.
        self.device = device
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.controls: dict[Node, None] = {}
        self.control_users: dict[Node, None] = {}
        # Something outside the graph refers to the node by name, and may even feed it: it
        # stays as it is, and nothing is assumed of its value.
        self.pinned = False
        # Until its attributes are asked for, a loaded node is backed by its NodeDef.
        self.proto: Any = None
        self._attrs = attrs

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes, defaults included. Values are immutable; the dict may be edited."""
        if self._attrs is None:
            self.detach_proto()
        assert self._attrs is not None
        return self._attrs

    def detach_proto(self) -> None:
        """Decode all that the NodeDef holds, so that the node can be edited."""
        if self._attrs is not None:
            return
        for value in self.outputs:
            value._shape = value.shape
        saved = self.proto.attr
        self._attrs = attr_codec.defaults(self.op) | {
            key: attr_codec.decode(saved[key], {}) for key in saved if key != "_output_shapes"
        }
        self.proto = None

    def saved_shape(self, index: int) -> tf.TensorShape:
        saved = self.proto.attr
        if "_output_shapes" in saved and index < len(saved["_output_shapes"].list.shape):
            return attr_codec.decode_shape(saved["_output_shapes"].list.shape[index])
        return UNKNOWN_SHAPE

    @property
    def output(self) -> Value:
        """The only result."""
        (value,) = self.outputs
        return value

    @property
    def has_custom_gradient(self) -> bool:
        return traits.GRADIENT_MARK in (self.attrs if self.proto is None else self.proto.attr)

    @property
    def overrides_gradient(self) -> bool:
        """``has_custom_gradient``, but for the mark that TensorFlow puts on every call."""
        if not self.has_custom_gradient:
            return False
        return not self.attrs[traits.GRADIENT_MARK].startswith(b"PartitionedCall")

    @property
    def is_protected(self) -> bool:
        """Whether a name or a gradient depends on this very node."""
        return self.pinned or self.overrides_gradient

    def callees(self) -> list[Function]:
        """The functions that the attributes name."""
        found = []
        for value in self.attrs.values() if may_call(self.op) else ():
            if isinstance(value, Function):
                found.append(value)
            elif isinstance(value, tuple) and value and isinstance(value[0], Function):
                found.extend(value)
        return found

    def map_callees(self, replace: Callable[[Function], Function]) -> None:
        """Call ``replace`` on each function that the attributes name, and use its result."""
        for key, value in self.attrs.items() if may_call(self.op) else ():
            if isinstance(value, Function):
                self.attrs[key] = replace(value)
            elif isinstance(value, tuple) and value and isinstance(value[0], Function):
                self.attrs[key] = tuple(map(replace, value))

    def predecessors(self) -> Iterator[Node]:
        for value in self.inputs:
            yield value.node
        yield from self.controls

    def set_inputs(self, values: Iterable[Value]) -> None:
        values = list(values)
        for value in self.inputs:
            value.users.pop(self, None)
        self.inputs = values
        for value in values:
            value.users[self] = None

    def set_input(self, index: int, value: Value) -> None:
        self.set_inputs([*self.inputs[:index], value, *self.inputs[index + 1 :]])

    def add_input(self, value: Value) -> None:
        self.inputs.append(value)
        value.users[self] = None

    def add_output(self, dtype: tf.DType, shape: tf.TensorShape) -> Value:
        self.outputs.append(Value(self, len(self.outputs), dtype, shape))
        return self.outputs[-1]

    def set_outputs(self, values: Sequence[Value]) -> None:
        """Keep some of this node's results, in the given order."""
        self.detach_proto()
        self.outputs = list(values)
        for index, value in enumerate(self.outputs):
            value.index = index

    def add_controls(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node is not self:
                self.controls[node] = None
                node.control_users[self] = None

    def remove_control(self, node: Node) -> None:
        del self.controls[node], node.control_users[self]

    def become(self, op: str, inputs: Iterable[Value], attrs: dict[str, Any]) -> None:
        """Turn into another op with the same results, name and control edges."""
        self.detach_proto()
        self.op = op
        self._attrs = attr_codec.defaults(op) | attrs
        self.set_inputs(inputs)

    def replace_with(self, values: Sequence[Value]) -> None:
        """Give the users ``values`` instead, and remove the node.

        Whatever computes ``values`` should already wait for this node's control inputs.
        """
        for old, new in zip(self.outputs, values, strict=True):
            old.replace_uses(new)
        self.retire()

    def retire(self) -> None:
        """Remove a node whose results are unused, keeping the order that passes through it."""
        if self.control_users:
            self.add_controls([value.node for value in self.inputs])
            self.become("NoOp", [], {})
            self.outputs = []
        else:
            self.erase()

    def erase(self) -> None:
        """Remove the node and its edges. Its results must end up unused."""
        self.set_inputs([])
        for node in list(self.controls):
            self.remove_control(node)
        for user in list(self.control_users):
            user.remove_control(self)
        self.function.nodes.pop(self, None)

    def __repr__(self) -> str:
        return f"<Node {self.name} {self.op}>"


class Function:
    """A graph with parameters and results; also the top-level graph, which has no parameters.

    ``exit`` is a node whose operands are the results and whose control inputs must run.
    """

    def __init__(self, name: str, attrs: dict[str, Any] | None = None) -> None:
        self.name = name
        self.attrs = attrs or {}
        self.params: list[Value] = []
        self.nodes: dict[Node, None] = {}  # Without parameters and exit; in no special order.
        self.exit = Node(self, RETURN, "return", {})
        self.result_names: list[str] = []  # Hints; may be shorter than the results.
        self.declared_stateful = False
        # Something depends on this very function (a saved gradient, a fused implementation),
        # so it is not inlined or copied, and its interface stays.
        self.sealed = False

    @property
    def results(self) -> list[Value]:
        return self.exit.inputs

    def add_param(self, name: str, dtype: tf.DType, shape: tf.TensorShape) -> Value:
        self.params.append(Node(self, PARAM, name, {}).add_output(dtype, shape))
        return self.params[-1]

    def add_param_like(self, value: Value) -> Value:
        param = self.add_param(value.node.name, value.dtype.base_dtype, value.shape)
        param.handle_data = value.source().handle_data
        return param

    def add_node(
        self,
        op: str,
        inputs: Iterable[Value],
        outputs: Iterable[Spec],
        attrs: dict[str, Any],
        name: str,
        device: str = "",
    ) -> Node:
        node = Node(self, op, name, attr_codec.defaults(op) | attrs, device)
        node.set_inputs(inputs)
        for dtype, shape in outputs:
            node.add_output(dtype, shape)
        self.nodes[node] = None
        return node

    def sorted_nodes(self) -> list[Node]:
        """The nodes with producers first; the back edges of TF1 loops do not count."""
        order = dict.fromkeys(param.node for param in self.params)
        for node in self.nodes:
            # Most nodes already come after their operands.
            for value in node.inputs:
                if value.node not in order:
                    break
            else:
                if not node.controls or node.controls.keys() <= order.keys():
                    order[node] = None
                    continue
            if node not in order:
                self._add_in_order(node, order)
        return list(order)[len(self.params) :]

    def _add_in_order(self, root: Node, order: dict[Node, None]) -> None:
        path = {root: root.predecessors()}
        stack = [root]
        while stack:
            node = stack[-1]
            for before in path[node]:
                if before in order:
                    continue
                if before.op in NEXT_ITERATIONS and node.op in MERGES:
                    continue
                if before in path:
                    raise InvalidGraphError(
                        f"{before.name!r} in {self.name!r} depends on its own result"
                    )
                path[before] = before.predecessors()
                stack.append(before)
                break
            else:
                del path[node]
                order[stack.pop()] = None

    def __repr__(self) -> str:
        return f"<Function {self.name}>"


def ancestors(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> set[Node]:
    """``roots`` and all that they wait for, not looking past nodes where ``stop`` holds."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if stop is None or not stop(node):
            for before in node.predecessors():
                if before not in seen:
                    seen.add(before)
                    pending.append(before)
    return seen
