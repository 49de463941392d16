"""The ``set-input-shapes`` pass."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.errors import RefusedError, UsageError, suggestion
from tfx_passes.ir import Builder, Module, Value, loops_in
from tfx_passes.ops.lists import ELEMENT_SHAPE_OPERAND
from tfx_passes.passes.cleanup.infer_shapes import InferShapes
from tfx_passes.passes.editing import preparation
from tfx_passes.passes.editing.batch.relax_batch import RelaxBatch
from tfx_passes.passes.editing.shape_checks import ShapeChange
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, free_form

_UNKNOWN = ("?", "-1", "None")
_SHAPE = re.compile(r"scalar|(\d{1,18}|\?|-1|None)(x(\d{1,18}|\?|-1|None))*", re.ASCII)
_DEPARTURE = "a fixed size changed; numbers that Python computed from it while tracing did not"


@dataclass(frozen=True)
class SetInputShapes(Pass):
    """Give inputs other shapes, and carry them through to the outputs.

        x: [?, ?, 8]; y = lstm(x): [?, ?, 4]    ->    x: [1, 20, 8]; y: [1, 20, 4]

    That is `set-input-shapes{x=1x20x8}`. Write `?` or `-1` for a dimension that is unknown,
    `scalar` for none, and `SIGNATURE:x` for one signature only. A shape that some node cannot
    take is refused.

    A fixed first axis is freed as by `relax-batch`. Another fixed dimension can change only if no
    node has sizes of its own for the tensors concerned, as in a convolutional network. A model
    with Python objects is reduced as by `keep-signatures`.
    """

    name = "set-input-shapes"

    shapes: Mapping[str, str] = free_form("INPUT=SHAPE")

    def __post_init__(self) -> None:
        if not self.shapes:
            raise ValueError("name an input and its shape, as in set-input-shapes{x=1x20x8}")
        for key, text in self.shapes.items():
            if not _SHAPE.fullmatch(text):
                raise ValueError(
                    f"cannot read the shape {text!r} of {key!r}; write one like ?x20x8"
                )

    def run(self, module: Module, context: Context) -> None:
        if not preparation.can_edit_interface(module, context):
            return
        wanted = {v: shape for v, shape in self._wanted(module).items() if v.shape != shape}
        if not wanted:
            return
        if any(v.shape.rank and v.shape[0] not in (None, s[0]) for v, s in wanted.items()):
            RelaxBatch().run(module, context)
        is_resized = any(v.shape.rank and not s.is_subtype_of(v.shape) for v, s in wanted.items())
        if module.has_objects or is_resized:
            preparation.drop_objects(module, context)
        if (reason := preparation.convert_v1_control_flow(module, context)) and is_resized:
            raise RefusedError(f"{self}: {reason}")
        CallGraph(module).unshare_all()
        change = ShapeChange(module, wanted)
        if problem := change.apply():
            raise RefusedError(f"{self}: {problem}")
        InferShapes().run_as_step(context)
        _declare_element_shapes(module)
        for name in module.signatures:
            module.edit_signature(name)
        context.changed("input shapes set", len(wanted))
        if is_resized:
            context.note(_DEPARTURE)
            module.departures.append(_DEPARTURE)

    def _wanted(self, module: Module) -> dict[Value, tf.TensorShape]:
        inputs: dict[str, list[Value]] = {}
        for name, signature in module.signatures.items():
            for key, value in signature.inputs.items():
                inputs.setdefault(key, []).append(value)
                inputs.setdefault(
                    f"{key}:0" if module.is_bare_graph else f"{name}:{key}", []
                ).append(value)
        wanted: dict[Value, tf.TensorShape] = {}
        for key, text in self.shapes.items():
            if key not in inputs:
                names = [name for name in inputs if name.count(":") <= key.count(":")] or inputs
                raise UsageError(
                    f"{self.name}: there is no input {key!r}. {suggestion(key, names)}"
                )
            parts = [] if text == "scalar" else text.split("x")
            shape = tf.TensorShape([None if part in _UNKNOWN else int(part) for part in parts])
            for value in inputs[key]:
                if value.shape.rank not in (None, shape.rank):
                    raise RefusedError(
                        f"{self.name}: {key!r} has the shape {value.shape}, so {text} has the "
                        "wrong number of dimensions"
                    )
                if wanted.setdefault(value, shape) != shape:
                    raise UsageError(f"{self.name}: the input {key!r} is given two shapes")
        return wanted


def _declare_element_shapes(module: Module) -> None:
    """TFLite's converter takes a list that a loop fills only if it is made with a full shape."""
    shapes = Shapes(module)
    for loop in (loop for function in module.editable_functions() for loop in loops_in(function)):
        for operand, output in zip(loop.operands, loop.node.outputs, strict=True):
            maker, store = operand.node, shapes[output].store
            if maker.op != "TensorListReserve" or len(operand.users) > 1 or not store:
                continue
            is_final = all(user.op == "TensorListStack" for user in output.users)
            if is_final and store.items and (shape := store.items[0].shape).is_fully_defined():
                for node in (maker, *output.users):
                    slot = ELEMENT_SHAPE_OPERAND[node.op]
                    dims = Builder(node.function).constant(shape.as_list(), node.inputs[slot].dtype)
                    node.set_input(slot, dims)
