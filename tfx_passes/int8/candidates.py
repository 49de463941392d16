"""What in a module could become int8."""

from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tfx_passes.backends.backend import Backend
from tfx_passes.int8.trained import trained_grid, weight_at
from tfx_passes.ir import Call, Module, Node, Value, region_of
from tfx_passes.ops import traits
from tfx_passes.ops.grids import INT8_MARK, Grid
from tfx_passes.ops.int8 import LAYER_OPS, PRODUCTS
from tfx_passes.passes.quantization.channels import weight_operands
from tfx_passes.passes.quantization.layers import Layer, layer_at, only_user
from tfx_passes.passes.quantization.rounding import Rounded, round_by, round_to_int8
from tfx_passes.passes.quantization.storing import round_weight
from tfx_passes.passes.quantization.weights import find_weights
from tfx_passes.passes.resources.state_names import NEXT
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import structured_functions

_LEAST_STORED = 1024  # The entries of a weight that is worth rounding for its size alone.
_MOST_AXES = 5
_ANY_PRODUCT = PRODUCTS | traits.CONVOLUTIONS | traits.TRANSPOSED_CONVOLUTIONS


@dataclass
class Candidates:
    layers: list[Layer] = field(default_factory=list)  # Each after those that it reads.
    weights: dict[Layer, Rounded] = field(default_factory=dict)
    # The Const nodes of weights whose ops stay in floats, such as embeddings.
    stored: dict[Node, Rounded] = field(default_factory=dict)
    trained: dict[Value, Grid] = field(default_factory=dict)  # By the rounded value.
    # The float inputs and outputs that are to be int8, by signature and name.
    inputs: dict[tuple[str, str], Value] = field(default_factory=dict)
    outputs: dict[tuple[str, str], Value] = field(default_factory=dict)

    def activations(self, layer: Layer) -> dict[int, Value]:
        slots = [s for s in layer.float_slots if s != 1 or layer not in self.weights]
        return {slot: layer.head.inputs[slot].source() for slot in slots}

    def trained_after(self, value: Value) -> Grid | None:
        """The grid to which training has the value rounded before anything reads it."""
        user = only_user(value)
        return self.trained.get(user.outputs[0]) if user and user.outputs else None

    def tensors(self) -> set[Value]:
        found = {*self.inputs.values(), *self.outputs.values()}
        for layer in self.layers:
            found.update(self.activations(layer).values(), [layer.output])
        return found


def find_layers(module: Module, context: Context, is_whole: bool) -> Candidates:
    """If the model ``is_whole`` in int8, layers count even where floats would be faster."""
    found = Candidates()
    followers: set[Node] = set()  # The biases and activations of layers.
    for function in structured_functions(module, context):
        for node in function.sorted_nodes():
            if grid := trained_grid(node):
                found.trained[node.output] = grid
            elif node.op in LAYER_OPS | _ANY_PRODUCT and node not in followers:
                reason = _why_not_int8(node, context) or (
                    not is_whole and _why_slower(node, context)
                )
                if not reason and node.output.dtype is tf.float32:
                    reason = _add_layer(node, found)
                    followers.update(found.layers[-1].nodes if found.layers else ())
                if reason and node.op in _ANY_PRODUCT:
                    context.declined(node, reason)
    return found


def _why_not_int8(node: Node, context: Context) -> str | None:
    dtype, backend = node.output.dtype, context.backend
    if dtype.is_floating and dtype is not tf.float32:
        return f"it is in {dtype.name}; run 'half-to-float' or 'double-to-float' first"
    if node.op not in (context.needs.int8_ops or LAYER_OPS):
        return "there is no int8 kernel for it, so only its weights are rounded"
    if node.attrs.get("data_format", b"NHWC") != b"NHWC":
        return "its channels come first; run 'nchw-to-nhwc' before"
    if max(value.shape.rank or 0 for value in (*node.inputs, node.output)) > _MOST_AXES:
        return f"int8 kernels take {_MOST_AXES} axes at most"
    if node.is_protected:
        return "the model refers to it by name, or it has a gradient of its own"
    if not (context.needs.int8_ops and isinstance(backend, Backend)):
        return None
    node.attrs[INT8_MARK] = True  # It then needs no workaround for NaN or infinity.
    reason = backend.why_illegal(node)
    del node.attrs[INT8_MARK]
    return reason


def _why_slower(node: Node, context: Context) -> str | None:
    if node.op not in traits.MATRIX_PRODUCTS or context.needs.int8_multiplies_activations:
        return None
    if any(map(weight_at, node.inputs)):
        return None
    return "the runtime multiplies two activations faster in floats; --int8-io makes it int8"


def _add_layer(node: Node, found: Candidates) -> str | None:
    """Or else say why not."""
    weight = weight_at(node.inputs[1]) if node.op in PRODUCTS else None
    if node.op in traits.MATRIX_PRODUCTS:
        if weight_at(node.inputs[0]) or (weight and len(weight[0].shape) != 2):
            return "int8 kernels take weights only as a matrix on the right"
    elif node.op in PRODUCTS and not weight:
        return "its filter is not constant"
    if weight and not (weight[0].size and np.isfinite(weight[0].numpy()).all()):
        return "its weights are empty, or hold NaN or infinity"
    found.layers.append(layer := layer_at(node, weight is not None))
    if weight:
        (tensor, steps), (*_, (_, axes)) = weight, weight_operands(node)
        rounded = round_to_int8(tensor.numpy(), [axes])
        if steps is not None and _broadcasts(steps.shape, rounded.scales.shape):
            rounded = round_by(tensor.numpy(), np.broadcast_to(steps, rounded.scales.shape))
        found.weights[layer] = rounded
    return None


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return np.broadcast_shapes(shape, to) == to


def add_stored_weights(found: Candidates, module: Module, context: Context) -> None:
    """The large weights that something other than the layers reads."""
    heads, rounded_before = {layer.head for layer in found.weights}, {}
    for value, axes in find_weights(module).items():
        tensor = value.constant()
        is_large = tensor and len(tensor.shape) > 1 and tensor.size >= _LEAST_STORED
        if tensor and is_large and tensor.dtype is tf.float32 and value.users.keys() - heads:
            if tensor not in rounded_before:
                rounded_before[tensor] = round_weight(tensor, axes)
            if isinstance(rounded := rounded_before[tensor], str):
                context.declined(value.node, rounded)
            else:
                found.stored[value.node] = rounded


def add_interface(found: Candidates, module: Module) -> None:
    """The values inside the call that a signature consists of. State stays in floats."""
    state = {*module.initial_state, *(NEXT + key for key in module.initial_state)}
    for name, signature in module.signatures.items():
        for key, value in signature.inputs.items():
            if value.dtype is tf.float32 and key not in state:
                user = only_user(value)
                if user and isinstance(call := region_of(user), Call):
                    value = call.callee.params[call.operands.index(value)]
                found.inputs[name, key] = value
        for key, value in module.outputs_of(signature).items():
            if value.dtype is tf.float32 and key not in state:
                if isinstance(call := region_of(value.source().node), Call):
                    value = call.callee.results[value.source().index]
                found.outputs[name, key] = value.source()
