"""The ``relax-batch`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.errors import RefusedError, UsageError, suggestion
from tfx_passes.ir import Module, Node, Signature, Value, ancestors
from tfx_passes.ops.known import AxisError
from tfx_passes.passes.cleanup.keep_signatures import drop_unserved, fetched_nodes
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.passes.editing import preparation
from tfx_passes.passes.editing.batch.looping import ExampleLoop, why_no_loop
from tfx_passes.passes.editing.batch.numbers import Numbers
from tfx_passes.passes.editing.batch.resizing import Resizer, without_dim
from tfx_passes.passes.editing.batch.tracking import Place, Tracker
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass

Batched = dict[str, list[Value]]  # The inputs of each signature that hold its batch.


@dataclass(frozen=True)
class RelaxBatch(Pass):
    """Let a model that was saved for one batch size take any.

        x: [1, 8, 3]; reshape(f(x), [1, 24])    ->    x: [?, 8, 3]; reshape(f(x), [-1, 24])

    Each example is computed as the original would compute it. The batch is the first axis of the
    input of highest rank, and of all inputs that have the same size there; `inputs=a,b` names
    them instead. It is followed through reshapes, transposes, loops and lists, and constants
    such as an RNN's zero state are repeated.

    Where a node mixes the examples or cannot be followed, a model for a batch of one is run on
    each example in turn, which is right but no faster; the report names the node. With
    `loop=false`, or for another batch size, it is refused. The model is reduced as by
    `keep-signatures`.
    """

    name = "relax-batch"

    inputs: str = ""
    loop: bool = True

    def run(self, module: Module, context: Context) -> None:
        if not preparation.can_edit_interface(module, context):
            return
        self._check_names(module)
        has_fixed = any(v.shape[0] for s in module.signatures.values() for v in self._candidates(s))
        if not has_fixed and not any(_reshapes_to_one(module)):
            context.note("no input has a fixed batch size")
            return
        preparation.drop_objects(module, context)
        if reason := preparation.convert_v1_control_flow(module, context):
            raise RefusedError(f"{context.report.name}: {reason}")
        Prune().run_as_step(context)  # Dead nodes would stand in the way.
        CallGraph(module).unshare_all()
        batched = self._batched_inputs(module, context)
        known = Numbers(module)
        tracker, loops = self._plan(module, batched, known, context)
        resizer = Resizer(tracker)
        resizer.run()
        for name, inputs in batched.items():
            module.edit_signature(name)
            signature = module.signatures[name]
            for value in inputs:
                preparation.set_input_shape(value, without_dim(value.shape, 0))
            if name in loops:
                outputs = loops[name].build(module.graph)
            else:
                outputs = [
                    _batched_output(value, inputs[0], tracker, resizer)
                    for value in module.outputs_of(signature).values()
                ]
                _note_other_axes(module, name, tracker, context)
            for slot, value in zip(signature.outputs.values(), outputs, strict=True):
                module.graph.exit.set_input(slot, value)
            context.changed("inputs relaxed", len(inputs))
        drop_unserved(module)
        Prune().run_as_step(context)

    def _check_names(self, module: Module) -> None:
        keys = {key for signature in module.signatures.values() for key in signature.inputs}
        for key in sorted(set(filter(None, self.inputs.split(","))) - keys):
            raise UsageError(f"{self.name}: there is no input {key!r}. {suggestion(key, keys)}")

    def _candidates(self, signature: Signature) -> list[Value]:
        """The inputs that have a first axis, those of higher rank first."""
        values = [
            value
            for key, value in signature.inputs.items()
            if value.shape.rank
            and key.rpartition("/")[0] not in signature.composite_inputs
            and (not self.inputs or key in self.inputs.split(","))
        ]
        values.sort(key=lambda value: -value.shape.rank)
        # Beside a batch that is free already, a fixed first axis is something else.
        return values if self.inputs or (values and values[0].shape[0]) else values[:1]

    def _batched_inputs(self, module: Module, context: Context) -> Batched:
        shapes, batched = Shapes(module), {}
        baked = {(shapes[node.inputs[0]].dims or [None])[0] for node in _reshapes_to_one(module)}
        for name, signature in module.signatures.items():
            values = self._candidates(signature)
            size = next(filter(None, (value.shape[0] for value in values)), None)
            if size is None and values and (shapes[values[0]].dims or ())[0] in baked:
                size = 1
                values = [v for v in signature.inputs.values() if v.shape.rank and not v.shape[0]]
                context.note(f"signature {name!r} took any batch, but reshaped it as one example")
            elif not self.inputs:
                values = [value for value in values if value.shape[0] == size]
            if size and any(value.shape[0] not in (None, size) for value in values):
                raise UsageError(f"{self.name}: the first axes of {self.inputs!r} differ in size")
            if size:
                batched[name] = list(dict.fromkeys(values))
        for values in batched.values():
            size = next(filter(None, (value.shape[0] for value in values)), 1)
            for value in values:
                preparation.set_input_shape(value, [size, *value.shape[1:]])
        return batched

    def _plan(
        self, module: Module, batched: Batched, known: Numbers, context: Context
    ) -> tuple[Tracker, dict[str, ExampleLoop]]:
        """Follow the batch in as many signatures as possible, and loop in the others."""
        order = module.graph.sorted_nodes()
        loops: dict[str, ExampleLoop] = {}
        cones = {name: _cone(module, module.signatures[name]) for name in batched}
        while True:
            names = [name for name in batched if name not in loops]
            tracker, served = Tracker(module, known), set().union(*map(cones.__getitem__, names))
            try:
                inputs = {value for name in names for value in batched[name]}
                tracker.follow(inputs, [node for node in order if node in served])
                for name in names:
                    _check_outputs(module, module.signatures[name], tracker)
                return tracker, loops
            except AxisError as error:
                for name in (name for name in names if tracker.top in cones[name]):
                    signature = module.signatures[name]
                    nodes = [node for node in order if node in cones[name]]
                    reason = why_no_loop(module, signature, batched[name], nodes, known)
                    if reason or not self.loop:
                        way_out = reason or "without loop=false, the examples are run in turn"
                        raise RefusedError(f"{context.report.name}: {error}; {way_out}") from None
                    outputs = list(module.outputs_of(signature).values())
                    loops[name] = ExampleLoop.of(module, batched[name], outputs, nodes, known)
                    context.note(f"signature {name!r} runs the examples in turn, because {error}")


def _cone(module: Module, signature: Signature) -> set[Node]:
    inputs = {value.node for value in signature.inputs.values()}
    return ancestors(fetched_nodes(module, signature), stop=inputs.__contains__)


def _reshapes_to_one(module: Module) -> Iterator[Node]:
    """The nodes that may have a batch of one baked in, though the inputs do not say so."""
    for node in (node for function in module.functions() for node in function.nodes):
        if node.op == "Reshape" and (shape := node.inputs[1].constant()) and shape.size > 1:
            operand = node.inputs[0].shape
            if shape.numpy()[0] == 1 and (operand.rank is None or list(operand[:1]) == [None]):
                yield node


def _check_outputs(module: Module, signature: Signature, tracker: Tracker) -> None:
    for value in module.outputs_of(signature).values():
        if (place := tracker.places.get(value)) and place.outer > 1:
            tracker.top = value.node
            raise AxisError(value.node, "gives an output in which the examples are interleaved")


def _batched_output(value: Value, source: Value, tracker: Tracker, resizer: Resizer) -> Value:
    """An output that ignores the inputs, yet has a row for each example, has to keep that."""
    place: Place = tracker.places[source]
    has_rows = (tracker.known.shapes[value].dims or ())[:1] == (place.size,)
    if value not in tracker.places and has_rows and tracker.can_repeat(value, place):
        return resizer.repeated(value, place)
    return value


def _note_other_axes(module: Module, name: str, tracker: Tracker, context: Context) -> None:
    for key, value in module.outputs_of(module.signatures[name]).items():
        if (place := tracker.places.get(value)) and place.axis:
            context.note(f"output {key!r} of {name!r} has the batch on axis {place.axis}")
