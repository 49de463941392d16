"""The ``attach-gradients`` pass."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from gradients.installation import select, stock_gradient
from gradients.registry import all_gradients
from tfx_passes.analysis.effects import Effects
from tfx_passes.errors import UsageError, first_line
from tfx_passes.formats.attached_gradients import attach, is_wrapper, why_not_attachable
from tfx_passes.ir import Builder, Cloner, Function, Module, Node, Tensor, Value
from tfx_passes.ir.kernels import AttrKey, public_attrs
from tfx_passes.ir.module import callees_first
from tfx_passes.ops.traits import GRADIENT_MARK
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions
from tfx_passes.rules import splice


@dataclass(frozen=True)
class AttachGradients(Pass):
    """Store our gradients in the model, for processes that never import this package.

        lu(a)    ->    f(a)  where  f(a) = lu(a), with a custom gradient

    `ops` names op types, with commas; without it, every op that we have a gradient for gets it.
    It needs a traced function or a TF2 SavedModel that still has its objects. Higher derivatives
    go through the formula's own ops, with whatever gradients those have in that process.

    Where a `tf.custom_gradient` was left out when the model was saved, asking for it would raise.
    There the model gets the derivative of the ops that were saved, and the report names the node.
    """

    name = "attach-gradients"
    precedes_gradients = True

    ops: str = ""

    def __post_init__(self) -> None:
        try:
            self._op_types()
        except UsageError as error:
            raise ValueError(str(error)) from None

    def _op_types(self) -> set[str]:
        return {entry.op for entry in select(self.ops.split(",") if self.ops else None)}

    def run(self, module: Module, context: Context) -> None:
        op_types, effects = self._op_types(), Effects(module)
        skipped = set(callees_first(list(module.gradients.values())))
        taken = {function.name for function in module.functions()}
        wrappers: dict[Hashable, Function | str] = {}
        for function in structured_functions(module, context):
            if function in skipped or is_wrapper(function):
                continue
            _drop_unsaved_gradients(function, module, context)
            for node in [node for node in function.nodes if node.op in op_types]:
                if not any(map(_is_differentiable, node.inputs)):
                    continue
                key = (node.op, public_attrs(node.attrs), *map(_description, node.inputs))
                found = _why_not(node, module, effects) or wrappers.get(key)
                if found is None:
                    found = wrappers[key] = _wrap(node, module, taken)
                if isinstance(found, str):
                    context.declined(node, found)
                else:
                    context.changed(f"{node.op} gradients attached")
                    operands = [value for value in node.inputs if _fixed(value) is None]
                    node.become("PartitionedCall", operands, {"f": found})


def _drop_unsaved_gradients(function: Function, module: Module, context: Context) -> None:
    if module.is_live:
        return
    for node in function.nodes:
        is_custom = node.op == "IdentityN" and node.overrides_gradient
        if is_custom and node.attrs[GRADIENT_MARK] not in module.gradients:
            del node.attrs[GRADIENT_MARK]
            context.changed("unsaved custom gradients dropped")
            context.note(f"{node.name!r} lacks its custom gradient, and gets that of its own ops")


def _fixed(value: Value) -> Tensor | None:
    """Axes and sizes go into the wrapper, where a formula can see them."""
    constant = value.constant() if not _is_inexact(value) else None
    return constant if constant and constant.is_small else None


def _description(value: Value) -> Hashable:
    return _fixed(value) or (value.dtype, str(value.shape), _is_differentiable(value))


def _is_inexact(value: Value) -> bool:
    return value.dtype.is_floating or value.dtype.is_complex


def _is_differentiable(value: Value) -> bool:
    return _is_inexact(value) and value.constant() is None


def _why_not(node: Node, module: Module, effects: Effects) -> str | None:
    if reason := why_not_attachable(module):
        return f"{reason}; call gradients.install()"
    if node.is_protected:
        return "the model refers to this node, or gives it its own gradient"
    if effects.of(node).is_ordered or any(v.dtype == tf.variant for v in node.inputs):
        return "it works on state, which a custom gradient cannot carry; call gradients.install()"
    return None


def _wrap(node: Node, module: Module, taken: set[str]) -> Function | str:
    """A function that runs the op and has our gradient, or why there can be none."""
    wrapper, gradient = Function(f"__inference_attached_{node.op}"), Function("gradient")
    passed = [slot for slot, value in enumerate(node.inputs) if _fixed(value) is None]
    specs = [node.inputs[slot].spec for slot in passed]
    result_specs = [value.spec for value in node.outputs]

    def operands(function: Function) -> list[Value]:
        return [
            Builder(function).constant(fixed)
            if (fixed := _fixed(value))
            else function.add_param(f"operand_{slot}", *value.spec)
            for slot, value in enumerate(node.inputs)
        ]

    upstream = [gradient.add_param("upstream", *spec) for spec in (*result_specs, *specs)]
    inputs = operands(gradient)
    outputs = [gradient.add_param("result", *spec) for spec in result_specs]
    skip = [slot for slot, value in enumerate(node.inputs) if not _is_differentiable(value)]
    try:
        found = splice(
            Builder(gradient),
            _formula,
            node.op,
            public_attrs(node.attrs),
            skip,
            inputs,
            outputs,
            upstream[: len(outputs)],
        )
    except Exception as error:  # noqa: BLE001 - Formulas build on TensorFlow's, which raise anything.
        return f"its gradient cannot be traced: {first_line(error)}"
    if any(n.overrides_gradient for f in callees_first([gradient]) for n in f.nodes):
        return "its formula needs this package at run time; call gradients.install()"
    slots = [index for index, slot in enumerate(passed) if found[slot] is not None]
    if not slots:
        return "none of its operands has a gradient"
    gradient.exit.set_inputs(found[passed[index]] for index in slots)

    inner = operands(wrapper)
    (copy,) = Cloner(wrapper, {}).clone([node])
    copy.set_inputs(inner)
    copy.name, copy.device = node.op, ""
    for before in list(copy.controls):
        copy.remove_control(before)
    wrapper.exit.set_inputs(copy.outputs)
    attach(module, wrapper, gradient, slots, taken)
    return wrapper


@dataclass
class _Recorded:
    """Stands for the op, like the record that a tape keeps of one."""

    type: str
    attrs: list[Any]
    inputs: list[tf.Tensor]
    outputs: list[tf.Tensor]
    skip_input_indices: list[int]

    def get_attr(self, name: str) -> Any:
        value = self.attrs[2 * self.attrs[::2].index(name) + 1]
        return list(value) if isinstance(value, tuple) else value


def _formula(
    op: str,
    attrs: AttrKey,
    skip: list[int],
    inputs: list[tf.Tensor],
    outputs: list[tf.Tensor],
    upstream: list[tf.Tensor],
) -> list[tf.Tensor | None]:
    recorded = _Recorded(op, [item for pair in attrs for item in pair], inputs, outputs, skip)
    found = all_gradients()[op](recorded, upstream, stock_gradient(op))
    return [
        None if grad is None or slot in skip else tf.convert_to_tensor(grad)
        for slot, grad in enumerate(found if isinstance(found, list | tuple) else [found])
    ]
