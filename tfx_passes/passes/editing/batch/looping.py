"""Running a signature that was made for a batch of one on each example in turn."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.ir import Builder, Cloner, Function, Module, Node, Signature, Value
from tfx_passes.ir.clone import deep_clone
from tfx_passes.passes.editing.batch.numbers import Numbers
from tfx_passes.passes.editing.batch.resizing import count_examples, without_dim


def why_no_loop(
    module: Module, signature: Signature, inputs: list[Value], nodes: list[Node], known: Numbers
) -> str | None:
    if inputs[0].shape[0] != 1:
        return "export the model with a batch size of one, or with None"
    effects = Effects(module)
    for node in nodes:
        if effects.of(node).writes or effects.of(node).escapes:
            return "the model has state, so the examples cannot be run in turn either"
    for key, value in module.outputs_of(signature).items():
        if (known.shapes[value].dims or ())[:1] != (1,):
            return f"the output {key!r} has no leading batch axis either; cut the model before it"
    return None


@dataclass
class ExampleLoop:
    """A copy of what a signature does with one example, to be put in a loop later."""

    function: Function
    inputs: list[Value]
    shared: list[Value]  # The function's further arguments.
    awaited: list[Node]

    @classmethod
    def of(
        cls,
        module: Module,
        inputs: list[Value],
        outputs: list[Value],
        nodes: list[Node],
        known: Numbers,
    ) -> ExampleLoop:
        effects, inside = Effects(module), dict.fromkeys(value.node for value in inputs)
        for node in nodes:
            is_drawn = effects.of(node).varies and all(v.dtype != tf.resource for v in node.outputs)
            if is_drawn or any(before in inside for before in node.predecessors()):
                inside[node] = None
        moved = list(inside)[len(inputs) :]
        read = dict.fromkeys([*(value for node in moved for value in node.inputs), *outputs])
        outer = [value for value in read if value.node not in inside]
        # Converters fuse only the weights that are constant where they are used.
        constants = [value for value in outer if value.constant() is not None]
        shared = [value for value in outer if value.constant() is None]
        function = Function("example")
        params = {value: function.add_param_like(value) for value in (*inputs, *shared)}
        cloner = Cloner(
            function, params | {v: Builder(function).constant(v.constant()) for v in constants}
        )
        awaited = {before: None for n in moved for before in n.controls if before not in inside}
        for copy in cloner.clone(moved):
            copy.map_callees(deep_clone)
            for before in [node for node in copy.controls if node.function is not function]:
                copy.remove_control(before)
        for value in outputs:
            result = Builder(function).identity(cloner.value(value))
            result.shape = known.shapes[value].shape
            function.exit.add_input(result)
        function.exit.add_controls(cloner.node(n) for n in moved if effects.of(n).must_run)
        return cls(function, inputs, shared, list(awaited))

    def build(self, graph: Function) -> list[Value]:
        """Add the loop, given that the inputs' first axes are free by now; return the outputs."""
        builder, results = Builder(graph, "examples", controls=self.awaited), self.function.results
        count = count_examples(builder, self.inputs[0])
        shapes = [builder.constant([-1 if d is None else d for d in r.shape]) for r in results]
        lists = [
            builder.op("TensorListReserve", shape, count, element_dtype=result.dtype)
            for shape, result in zip(shapes, results, strict=True)
        ]
        operands = [builder.constant(0), count, *lists, *self.inputs]
        operands += [builder.identity(value) if value.is_ref else value for value in self.shared]
        cond, body = Function("examples_cond"), Function("examples_body")
        for value in operands:
            cond.add_param_like(value)
            body.add_param_like(value)
        cond.exit.add_input(Builder(cond).op("Less", *cond.params[:2]))
        self._fill(body)
        filled = builder.loop(cond, body, operands).outputs[2:]
        outputs = []
        for items, shape, result in zip(filled, shapes, results, strict=False):
            stack = builder.op("TensorListStack", items, shape, element_dtype=result.dtype)
            stack.shape = tf.TensorShape([None]).concatenate(result.shape)
            outputs.append(builder.op("Squeeze", stack, squeeze_dims=[1]))
            outputs[-1].shape = without_dim(result.shape, 0)
        return outputs

    def _fill(self, body: Function) -> None:
        builder, (index, count, *rest) = Builder(body), body.params
        lists, arguments = rest[: len(self.function.results)], rest[len(self.function.results) :]
        zero = builder.constant(0)
        row = builder.op("ExpandDims", index, zero)
        examples = [builder.op("GatherV2", v, row, zero) for v in arguments[: len(self.inputs)]]
        call = builder.call(self.function, [*examples, *arguments[len(examples) :]])
        lists = [
            builder.op("TensorListSetItem", items, index, item)
            for items, item in zip(lists, call.outputs, strict=True)
        ]
        following = builder.op("AddV2", index, builder.constant(1))
        changed = map(builder.identity, [following, count, *lists])
        body.exit.set_inputs([*changed, *arguments])
        body.exit.add_controls([call])
