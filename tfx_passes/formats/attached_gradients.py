"""Gradients that a pass wrote as IR functions, in the forms in which TensorFlow finds them.

An op is wrapped in a function of its own that ends in ``IdentityN(results + operands)``. The
gradient function takes a gradient for each of that node's outputs, then the wrapper's parameters
and then its results, and returns a gradient for some of the operands.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import call_with_captures
from tfx_passes.ir import Builder, Function, Module, Node, Value
from tfx_passes.ops.traits import GRADIENT_MARK

_SLOTS = "_tfx_gradient_slots"  # On the IdentityN: the operands that get a gradient.
_numbers = itertools.count()


def why_not_attachable(module: Module) -> str | None:
    if module.is_live or (module.has_objects and not module.signatures_only):
        return None
    return "only the objects of a TF2 SavedModel can store a custom gradient, and this has none"


def attach(
    module: Module, wrapper: Function, gradient: Function, slots: Sequence[int], taken: set[str]
) -> None:
    """Make ``gradient`` that of ``wrapper``'s parameters ``slots``; no name is one of ``taken``."""
    names = (f"{wrapper.name}_{number}" for number in _numbers)
    wrapper.name = next(name for name in names if name not in taken)
    # A model's fingerprint needs the names of its functions to end in a number.
    gradient.name = "_gradient_".join(wrapper.name.rsplit("_", 1))
    mark, builder = wrapper.name.encode(), Builder(wrapper)
    results = [builder.op("StopGradient", value) for value in wrapper.results]
    marked = builder.node("IdentityN", [*results, *wrapper.params])
    marked.attrs.update({GRADIENT_MARK: mark, _SLOTS: tuple(len(results) + slot for slot in slots)})
    for output, operand in zip(marked.outputs, [*wrapper.results, *wrapper.params], strict=True):
        output.shape = operand.shape
    wrapper.exit.set_inputs(builder.identity(value) for value in marked.outputs[: len(results)])
    for value in _captures(marked):
        value.node.pinned = True
    wrapper.sealed = True
    module.gradients[mark] = gradient
    module.capturing_gradients.add(gradient)
    module.exported |= {wrapper: None, gradient: None}


def is_wrapper(function: Function) -> bool:
    return any(node.has_custom_gradient and _SLOTS in node.attrs for node in function.nodes)


def _captures(marked: Node) -> list[Value]:
    """The results are taken after the mark, so that a second derivative meets it again."""
    params = marked.function.params
    return [*params, *marked.outputs[: len(marked.outputs) - len(params)]]


def _attached(module: Module) -> Iterator[tuple[Node, Function]]:
    for wrapper in (function for function in module.exported if function.sealed):
        for node in wrapper.nodes:
            if node.has_custom_gradient and _SLOTS in node.attrs:
                yield node, module.gradients[node.attrs[GRADIENT_MARK]]


def describe_interface(entry: Any, args: Sequence[Value], results: Sequence[Value | None]) -> None:
    """Tell the loader that a function takes and returns plain lists of tensors."""
    call = entry.canonicalized_input_signature.tuple_value
    positional = call.values.add().tuple_value
    call.values.add().dict_value.SetInParent()
    for values, specs in ((args, positional), (results, entry.output_signature.list_value)):
        specs.SetInParent()
        for value in values:
            item = specs.values.add()
            if value is None:
                item.none_value.SetInParent()
            else:
                item.tensor_spec_value.dtype = value.dtype.as_datatype_enum
                item.tensor_spec_value.shape.CopyFrom(value.shape.as_proto())


def _by_slot(marked: Node, gradients: Sequence[Any]) -> list[Any]:
    found = dict(zip(marked.attrs[_SLOTS], gradients, strict=True))
    return [found.get(slot) for slot in range(len(marked.inputs))]


def describe_to_objects(module: Module, objects: Any) -> None:
    """Only a SavedModel's objects can hand the forward values to a gradient function."""
    for marked, gradient in _attached(module) if not module.signatures_only else ():
        if gradient.name in objects.concrete_functions:
            continue
        entry = objects.concrete_functions[gradient.name]
        upstream = gradient.params[: len(marked.outputs)]
        describe_interface(entry, upstream, _by_slot(marked, gradient.results))
        for value in _captures(marked):
            entry.bound_inputs.append(len(objects.nodes))
            capture = objects.nodes.add().captured_tensor
            capture.name, capture.concrete_function = value.name, marked.function.name


def register_loaded(module: Module, loaded: Mapping[str, Any]) -> None:
    """Register the gradients for the concrete functions that were ``loaded`` from ``module``."""
    for marked, gradient in _attached(module):
        graph = loaded[marked.function.name].graph
        _register(marked, graph.get_operation_by_name(marked.name), loaded[gradient.name])


def _register(marked: Node, loaded: tf.Operation, function: Any) -> None:
    count, slots = len(marked.function.results), marked.attrs[_SLOTS]

    @tf.RegisterGradient(marked.attrs[GRADIENT_MARK].decode())
    def _(op: tf.Operation | None, *upstream: Any) -> list[Any]:
        op = loaded if op is None else op  # Saving passes no op.
        args = [
            tf.zeros_like(output) if grad is None else tf.convert_to_tensor(grad)
            for grad, output in zip(upstream, op.outputs, strict=True)
        ]
        results = call_with_captures(function, [*args, *op.inputs[count:], *op.outputs[:count]], [])
        found = dict(zip(slots, tf.nest.flatten(results), strict=True))
        return [found.get(slot) for slot in range(len(op.inputs))]
