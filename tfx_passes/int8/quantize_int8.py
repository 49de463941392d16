"""The ``quantize-int8`` pass."""

from dataclasses import dataclass

import tensorflow as tf

from controlflow.v1.variables import ConvertReferenceVariables
from tfx_passes._tf_private import eager_mode
from tfx_passes.backends.legality.lower_ops import LowerOps
from tfx_passes.errors import RefusedError, UsageError
from tfx_passes.int8.calibration import Extremes, grids_from
from tfx_passes.int8.candidates import Candidates, add_interface, add_stored_weights, find_layers
from tfx_passes.int8.errors import Trials, progress
from tfx_passes.int8.interpreter import Interpreter
from tfx_passes.int8.outliers import shrink_outliers
from tfx_passes.int8.plan import Choice, Plan, Planner
from tfx_passes.int8.rewrite import DONE_MARK, carry_out
from tfx_passes.int8.tidying import TidyForInt8
from tfx_passes.ir import Module, Node
from tfx_passes.ops.int8 import PRODUCTS
from tfx_passes.passes.cleanup.fold_constants import FoldConstants
from tfx_passes.passes.cleanup.infer_shapes import InferShapes
from tfx_passes.passes.cleanup.inline import Inline
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.passes.cleanup.sink_constants import SinkConstants
from tfx_passes.passes.cleanup.unflatten_products import UnflattenProducts
from tfx_passes.passes.editing.fold_batch_norms import FoldBatchNorms
from tfx_passes.passes.editing.preparation import convert_v1_control_flow, drop_objects
from tfx_passes.passes.resources.freeze import Freeze
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass

DEFAULT_MAX_ERROR = 0.1
_FREEZING = (Inline(force=True), ConvertReferenceVariables(), Freeze(), SinkConstants())
# They leave plain products, each with its bias, that read their weights directly.
_EXPOSING = (
    LowerOps(ops="Einsum,LSTMBlockCell"), Prune(), InferShapes(), FoldConstants(),
    UnflattenProducts(), Prune(), FoldBatchNorms(), TidyForInt8(), Prune(),
)  # fmt: skip


@dataclass(frozen=True)
class QuantizeInt8(Pass):
    """Round weights and activations to int8, calibrated on `--inputs`. This changes the results.

        y = relu(x @ w + b)    ->    y = round8(relu(round8(x) @ int8 * scales + int32 * scales))

    It runs the model to find each activation's range, inside loops and branches too. A
    `percentile` below 100 leaves the rarest values outside. Ranges from quantization-aware training
    are used as they are. If an output's relative error is above `max-error`, the worst layers stay
    in floats until it is not. The model is frozen first. TensorFlow then only imitates int8; for
    a file with int8 kernels, use `convert --quantize=int8`, which also sets the last two options.
    See [Quantization](quantization.md).
    """

    name = "quantize-int8"
    takes_inputs = True

    percentile: float = 100
    max_error: float = DEFAULT_MAX_ERROR
    only_weights: bool = False
    int8_io: bool = False

    def __post_init__(self) -> None:
        if not 50 < self.percentile <= 100:
            raise ValueError(f"percentile must be above 50 and at most 100, not {self.percentile}")
        if not self.max_error >= 0:
            raise ValueError(f"max-error must be at least 0, not {self.max_error}")

    def run(self, module: Module, context: Context) -> None:
        with eager_mode(), tf.device("/CPU:0"):
            self._run(module, context)

    def _run(self, module: Module, context: Context) -> None:
        is_for_file = bool(context.needs.int8_ops)
        if self.int8_io and not is_for_file:
            raise UsageError("only a file has int8 inputs and outputs; use convert --int8-io")
        if reason := None if is_for_file else _freeze(module, context):
            context.declined(module.graph.exit, reason)
            return
        for step in _EXPOSING:
            context.changed("preparing passes run", step.run_as_step(context).changed)
        found = Candidates() if self.only_weights else self._layers(module, context)
        if not (context.inputs or self.only_weights or (found.trained and not self.int8_io)):
            raise UsageError(
                "int8 needs real inputs to find the range of each activation; give a few dozen "
                "with --inputs=FILE.npz (inputs=), or use --quantize=weights, which needs none"
            )
        add_stored_weights(found, module, context)
        if self.int8_io:
            add_interface(found, module)
        plan = self._plan(found, context)
        products = sum(layer.head.op in PRODUCTS for layer in plan.layers)
        context.changed("products in int8", products)
        context.changed("other ops in int8", len(plan.layers) - products)
        context.changed(
            "weights stored as int8", sum(n.output in plan.values for n in found.stored)
        )
        if plan.operands or plan.values:
            carry_out(plan, found, module, is_for_file)
            Prune().run_as_step(context)
            module.departures.append("the model is quantized to int8")
        else:
            context.note("nothing became int8")

    def _layers(self, module: Module, context: Context) -> Candidates:
        found = find_layers(module, context, self.int8_io)
        if self.int8_io or context.needs.int8_products_give_floats:
            return found
        count = shrink_outliers(found, Interpreter(module, context.inputs, context.trust))
        context.changed("outlying channels shrunk in products", count)
        if count:
            Prune().run_as_step(context)
        return find_layers(module, context, self.int8_io) if count else found

    def _plan(self, found: Candidates, context: Context) -> Plan:
        progress.info("calibrating")
        interpreter = Interpreter(context.module, context.inputs, context.trust)
        extremes = Extremes(found.tensors())
        floats = interpreter.answers(extremes)
        ranges = grids_from(extremes, self.percentile, interpreter)
        for (_, key), value in (*found.inputs.items(), *found.outputs.items()):
            if reason := extremes.why_no_grid(value):
                raise RefusedError(f"{key!r} cannot be int8: {reason}")
        planner = Planner(found, ranges, extremes.mean_of, context.needs.int8_products_give_floats)
        choices: list[Choice] = [*found.stored]
        for layer in (layer for layer in found.layers if layer.head.op in PRODUCTS):
            if missing := planner.missing_range(layer):
                context.declined(layer.head, extremes.why_no_grid(missing) or "")
            else:
                choices.append(layer)
        if not (floats and (choices or found.weights)):
            return planner.plan(choices, stores_rest=True)
        trials = Trials(interpreter, planner, floats)
        plan, total, kept = trials.within(self.max_error, tuple(choices))
        for choice, error in kept.items():
            context.declined(
                choice if isinstance(choice, Node) else choice.head,
                f"it stays in floats to meet max-error={self.max_error:g}; alone in int8, it "
                f"gives the output an error of {error:.2g}",
            )
        context.note(f"on the given inputs, the output's error is {total:.2g}")
        for _, key in sorted(trials.random_outputs):
            context.note(f"output {key!r} is random, so max-error does not hold for it")
        errors = trials.own_errors(plan) if plan.layers else {}
        for layer in plan.layers:
            if layer.output in errors:
                context.report.errors[layer.head.name] = errors[layer.output]
        return plan


def _freeze(module: Module, context: Context) -> str | None:
    """Or else say why not."""
    if module.is_live:
        return "a traced function has no signature to calibrate; use convert, or a SavedModel"
    if any(DONE_MARK in node.attrs for function in module.functions() for node in function.nodes):
        return "the model is quantized already"
    drop_objects(module, context)
    reason = convert_v1_control_flow(module, context)
    for step in () if reason else _FREEZING:
        context.changed("preparing passes run", step.run_as_step(context).changed)
    return reason
