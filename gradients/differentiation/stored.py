"""A signature of a stored model as a piece, with the custom gradients that were saved for it."""

import itertools
from typing import Any

import tensorflow as tf

from controlflow.v1.variables import ConvertReferenceVariables
from gradients.differentiation.pieces import Piece
from gradients.safe_select.safe_select_gradients import SafeSelectGradients
from tfx_passes._tf_private import call_with_captures
from tfx_passes.errors import RefusedError, UsageError, suggestion
from tfx_passes.formats.function.traced import load_function
from tfx_passes.ir import Function, Module, Node, Signature, Value, Variable, ancestors
from tfx_passes.ops.traits import GRADIENT_MARK
from tfx_passes.passes.cleanup.keep_signatures import fetched_nodes
from tfx_passes.passes.editing import preparation
from tfx_passes.rewriting.context import Context

_USABLE_MARK = "_tfx_usable_gradient"
_numbers = itertools.count()


def signatures_with(module: Module, output: str, asker: str) -> list[str]:
    """Those that have this float output, the main one first."""
    names = [name for name, s in module.signatures.items() if output in s.outputs]
    if not names:
        known = {key for signature in module.signatures.values() for key in signature.outputs}
        raise UsageError(
            f"{asker}: no signature has an output {output!r}. {suggestion(output, known)}"
        )
    for name in names:
        if not (dtype := module.outputs_of(module.signatures[name])[output].dtype).is_floating:
            raise UsageError(f"{asker}: the output {output!r} is {dtype.name}; name one of floats")
    return sorted(names, key=lambda name: name != "serving_default")


def make_differentiable(module: Module, context: Context) -> None:
    """Reduce the model to its signatures, with While, If and resource variables."""
    for function in module.functions():
        for node in filter(lambda node: node.overrides_gradient, function.nodes):
            _register_saved_gradient(node, module)
    preparation.drop_objects(module, context)
    if reason := preparation.convert_v1_control_flow(module, context):
        raise RefusedError(f"{context.report.name}: {reason}")
    if declined := ConvertReferenceVariables().run_as_step(context).declined:
        raise RefusedError(f"{context.report.name}: a TF1 variable is in the way, at {declined[0]}")


def _register_saved_gradient(node: Node, module: Module) -> None:
    """What the gradient reads becomes further operands of the node, so that passes keep it."""
    gradient = module.gradients.get(node.attrs[GRADIENT_MARK])
    if gradient not in module.gradient_wiring or node.op != "IdentityN":
        return
    (captures, slots), count = module.gradient_wiring[gradient], len(node.inputs)
    if any(value.node.function is not node.function for value in captures):
        return
    for value in captures:
        node.add_input(node.inputs[value.index] if value.node is node else value)
        node.add_output(*value.spec)
    node.attrs["T"] = tuple(value.dtype for value in node.inputs)
    node.attrs[_USABLE_MARK] = mark = f"SavedGradient-{next(_numbers)}".encode()
    _register(mark, gradient, count, slots)


def _register(mark: bytes, gradient: Function, count: int, slots: list[int]) -> None:
    function = load_function(gradient)

    @tf.RegisterGradient(mark.decode())
    def _(op: tf.Operation, *upstream: Any) -> list[Any]:
        args = [
            tf.zeros_like(operand) if grad is None else tf.convert_to_tensor(grad)
            for grad, operand in zip(upstream[:count], op.inputs, strict=False)
        ]
        results = call_with_captures(function, [*args, *op.inputs[count:]], [])
        found = dict(zip(slots, tf.nest.flatten(results), strict=True))
        return [found.get(slot) for slot in range(len(op.inputs))]


def trainable_variables(module: Module, signature: Signature) -> list[Variable]:
    served = ancestors(fetched_nodes(module, signature))
    return [
        variable
        for variable in module.variables
        if variable.trainable
        and variable.value.dtype.is_floating
        and variable.handle.node in served
    ]


def piece_of(
    module: Module,
    signature: Signature,
    wrt: list[Value],
    of: Value,
    others: list[Value],
    context: Context,
) -> Piece:
    """What computes ``of`` and the ``others``, with safe selects."""
    fed = {value.node for value in signature.inputs.values()}

    def is_given(node: Node) -> bool:
        declares = not node.inputs and any(value.dtype is tf.resource for value in node.outputs)
        return node in fed or node in module.setup or declares

    needed = ancestors((value.node for value in (of, *others)), is_given)
    nodes = [node for node in module.graph.sorted_nodes() if node in needed and not is_given(node)]
    for variable in module.variables:
        variable.handle.handle_data = (
            (variable.value.dtype, tf.TensorShape(variable.value.shape)),
        )
    piece = Piece(nodes, wrt, [of], others)
    for node in (node for function in piece.module.functions() for node in function.nodes):
        if _USABLE_MARK in node.attrs:
            node.attrs[GRADIENT_MARK] = node.attrs.pop(_USABLE_MARK)
        elif node.overrides_gradient and node.op == "IdentityN":
            raise RefusedError(
                f"{context.report.name}: the custom gradient of {node.name!r} is not in the model; "
                "run this pass before any that drops the model's objects, or run "
                "'attach-gradients' first to take the gradient of the saved ops"
            )
    for report in piece.prepare([SafeSelectGradients()], context):
        context.report.declined += report.declined
    return piece
