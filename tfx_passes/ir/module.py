"""A whole model: its top-level graph, what the outside calls, and its stored state."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tensorflow as tf

from tfx_passes.errors import InvalidGraphError
from tfx_passes.ir.core import Function, Node, Value
from tfx_passes.ir.op_defs import may_call
from tfx_passes.ir.tensor import Tensor
from tfx_passes.ops.grids import Grid

# Loaders keep the signature names that start with this for themselves.
RESERVED_SIGNATURES = "__saved_model_"


@dataclass
class Origin:
    """What an edited signature was in the model that was read.

    The dictionaries lead from present keys to the keys then; a key that is missing is new.
    """

    name: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    # The signature calls a function that nothing else uses, which the objects must be told of.
    has_own_function: bool = False


@dataclass
class Signature:
    """Named inputs, and named outputs as positions in the top-level graph's results."""

    inputs: dict[str, Value] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    call: Node | None = None  # What runs a TF2 signature that has no outputs.
    # A sparse or ragged input or output KEY counts as KEY/0, KEY/1, ...
    composite_inputs: set[str] = field(default_factory=set)
    composite_outputs: set[str] = field(default_factory=set)
    operations: list[str] = field(default_factory=list)  # TF1 outputs that name an op to run.
    origin: Origin | None = None  # Set once its names, shapes or types are edited.
    # The float inputs and outputs that a file is to have as int8.
    input_grids: dict[str, Grid] = field(default_factory=dict)
    output_grids: dict[str, Grid] = field(default_factory=dict)


@dataclass(eq=False)
class Variable:
    """A variable with a known value. ``handle`` is its resource or TF1 reference."""

    name: str
    handle: Value
    value: Tensor
    trainable: bool = False


@dataclass(eq=False)
class StoredTable:
    """A mutable lookup table whose entries come from the checkpoint."""

    handle: Value
    keys: Tensor
    values: Tensor


@dataclass(eq=False)
class Module:
    """The unit that passes work on. Functions belong to it for as long as they are reachable."""

    graph: Function
    signatures: dict[str, Signature] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    tables: list[StoredTable] = field(default_factory=list)
    # Checkpointed resources of other kinds; only the model's own saver can restore them.
    foreign_state: list[Value] = field(default_factory=list)
    # The first value of each variable that became a signature input NAME and output next_NAME.
    initial_state: dict[str, Tensor] = field(default_factory=dict)
    # Nodes that the loader runs or feeds once: table initialisers and asset paths.
    setup: list[Node] = field(default_factory=list)
    assets: dict[Node, Path] = field(default_factory=dict)  # What it feeds to each asset path.
    # Functions known outside by name. Their bodies may change, their interfaces may not.
    exported: dict[Function, None] = field(default_factory=dict)
    # The function behind each `_gradient_op_type`, and the gradients of TF1 Defuns.
    gradients: dict[bytes, Function] = field(default_factory=dict)
    function_gradients: dict[Function, Function] = field(default_factory=dict)
    # Gradient functions that read tensors bound by the object graph.
    capturing_gradients: set[Function] = field(default_factory=set)
    # A TF2 SavedModel: its Python objects call the exported functions, and `graph` only
    # wires the same functions up for other loaders.
    has_objects: bool = False
    # Everything but the signatures was dropped, so the checkpoint has to be written anew.
    signatures_only: bool = False
    # A traced function, whose variables Python can still assign.
    is_live: bool = False
    # Such a function, traced inside one that XLA compiles.
    is_compiled: bool = False
    # A GraphDef, whose callers use the names of tensors and keep its variables' values.
    is_bare_graph: bool = False
    # What passes did that makes the results differ from the original's on purpose.
    departures: list[str] = field(default_factory=list)
    # Edits that the Python objects and the checkpoint have to follow.
    without_devices: bool = False
    made_float32: set[tf.DType] = field(default_factory=set)
    # For a saved gradient function: the tensors that it reads, and the operands that it is for.
    gradient_wiring: dict[Function, tuple[list[Value], list[int]]] = field(default_factory=dict)
    release: int | None = None  # The graph is to be written for TensorFlow 2 of this minor number.
    rounds_in_each_call: bool = False  # In a file, a product rounds what meets its int8 weights.

    def edit_signature(self, name: str) -> Origin:
        """Call this before changing the signature's names, shapes or types."""
        signature = self.signatures[name]
        if signature.origin is None:
            inputs, outputs = (
                {k: k for k in keys} for keys in (signature.inputs, signature.outputs)
            )
            signature.origin = Origin(name, inputs, outputs)
        return signature.origin

    def outputs_of(self, signature: Signature) -> dict[str, Value]:
        return {name: self.graph.results[slot] for name, slot in signature.outputs.items()}

    def runs_on_demand(self, function: Function) -> bool:
        """Whether this is a top-level graph, of which only what a caller fetches is run."""
        return function is self.graph and not self.is_live

    def is_wiring(self, function: Function) -> bool:
        """Whether this is a top-level graph that only repeats what the Python objects say."""
        return function is self.graph and self.has_objects

    def roots(self) -> list[Function]:
        """The functions that are entered from outside."""
        return [self.graph, *self.exported]

    def functions(self) -> list[Function]:
        """Every reachable function, the top-level graph included, callees before callers."""
        return callees_first(self.roots())

    def editable_functions(self) -> list[Function]:
        """``functions()`` without a top-level graph that is mere wiring."""
        return [f for f in self.functions() if not self.is_wiring(f)]


def calling_nodes(function: Function) -> list[Node]:
    """Those whose attributes can name functions."""
    ops = set(filter(may_call, {node.op for node in function.nodes}))
    return [node for node in function.nodes if node.op in ops] if ops else []


def direct_callees(function: Function) -> Iterator[Function]:
    for node in calling_nodes(function):
        if node.proto is None:
            yield from node.callees()


def callees_first(roots: list[Function]) -> list[Function]:
    """The functions reachable from ``roots``, each after all that it calls."""
    order: list[Function] = []
    finished: dict[Function, bool] = {}
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        stack = [(root, direct_callees(root))]
        while stack:
            function, pending = stack[-1]
            for callee in pending:
                if callee not in finished:
                    finished[callee] = False
                    stack.append((callee, direct_callees(callee)))
                    break
                if not finished[callee]:
                    raise InvalidGraphError(
                        f"function {callee.name!r} calls itself; rewrite the recursion as a loop"
                    )
            else:
                finished[function] = True
                order.append(stack.pop()[0])
    return order
