"""The ``add-train-step`` pass."""

import re
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from gradients.differentiation import stored
from gradients.differentiation.differentiate import traced
from gradients.differentiation.pieces import dense_gradients
from tfx_passes.errors import UsageError
from tfx_passes.ir import Builder, Module, Signature, Tensor, Value, Variable
from tfx_passes.passes.editing import preparation, tensors
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass

raw = tf.raw_ops
_SIGNATURE, _LABELS = "train", "labels"
_LOSSES = {
    "mse": lambda y, labels: tf.square(y - labels),
    "cross-entropy": lambda y, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, y),
    "none": lambda y: y,
}
_OPTIMIZERS = ("sgd", "adam")
_BETAS, _EPSILON = (0.9, 0.999), 1e-7  # Keras's.


@dataclass(frozen=True)
class AddTrainStep(Pass):
    """Give a model a signature `train`, which updates its trainable variables once.

        serve(x): y    ->    serve(x): y;  train(x, labels): loss, and w -= rate * d loss / dw

    That is `add-train-step{of=y loss=mse optimizer=sgd learning-rate=0.1}`. The loss is a mean, and
    is that before the update. It is `mse`, `cross-entropy` of logits and int32 labels, or `none` if
    the output is the loss already. The optimizer is `sgd` or `adam`, with Keras's defaults.
    `variables=REGEX` trains only those in whose name it is found.

    The step runs the model as it was saved, so dropout and batch norm stay in the mode that they
    had. The model is reduced as by `keep-signatures`.
    """

    name = "add-train-step"
    adds_results = True

    of: str = ""
    loss: str = "mse"
    optimizer: str = "sgd"
    learning_rate: float = 0.01
    variables: str = ""

    def __post_init__(self) -> None:
        if not self.of:
            raise ValueError("name the output to train, as in add-train-step{of=y loss=mse}")
        for option, choices in (("loss", tuple(_LOSSES)), ("optimizer", _OPTIMIZERS)):
            if getattr(self, option) not in choices:
                raise ValueError(f"{option} is one of {', '.join(choices)}")
        try:
            re.compile(self.variables)
        except re.error as error:
            raise ValueError(f"variables is no regular expression: {error}") from None

    def run(self, module: Module, context: Context) -> None:
        if not preparation.can_edit_interface(module, context):
            return
        signature = module.signatures[stored.signatures_with(module, self.of, self.name)[0]]
        if _SIGNATURE in module.signatures or (_LABELS in signature.inputs and self.loss != "none"):
            reason = f"the model has a signature {_SIGNATURE!r} or an input {_LABELS!r}; rename it"
            context.declined(module.graph.exit, reason)
            return
        trained = self._chosen(module, signature)
        stored.make_differentiable(module, context)
        output, handles = module.outputs_of(signature)[self.of], [v.handle for v in trained]
        piece = stored.piece_of(module, signature, handles, output, [], context)
        labels, slots = self._labels(module, output), self._slots(module, trained)
        loss = traced(piece, module, self.name, self._step, len(trained), [*labels.values()], slots)
        result = tensors.add_result(
            module.graph, loss, f"{tensors.free_node_name(module.graph, 'loss')}:0"
        )
        module.signatures[_SIGNATURE] = Signature(signature.inputs | labels, {"loss": result})
        context.changed("variables trained", len(trained))

    def _chosen(self, module: Module, signature: Signature) -> list[Variable]:
        trainable = stored.trainable_variables(module, signature)
        if chosen := [v for v in trainable if re.search(self.variables, v.name)]:
            return chosen
        names = ", ".join(repr(variable.name) for variable in trainable[-8:])
        cause = f"none matches {self.variables!r}; the last are {names}"
        raise UsageError(
            f"{self.name}: there is no variable to train, since "
            + (cause if trainable else "the model has none that is trainable")
        )

    def _labels(self, module: Module, output: Value) -> dict[str, Value]:
        if self.loss == "none":
            return {}
        is_class = self.loss == "cross-entropy"
        dtype, shape = (tf.int32, output.shape[:-1]) if is_class else output.spec
        labels = Builder(module.graph).op("Placeholder", dtype=dtype, shape=shape)
        labels.node.name, labels.node.pinned = tensors.free_node_name(module.graph, _LABELS), True
        return {_LABELS: labels}

    def _slots(self, module: Module, trained: list[Variable]) -> list[Value]:
        """Adam's count of steps, and then two moments for each variable."""
        if self.optimizer == "sgd":
            return []
        slots = [_new_variable(module, "adam/steps", (), tf.float32)]
        for variable in trained:
            for kind in ("momentum", "velocity"):
                name, value = f"adam/{variable.name}/{kind}", variable.value
                slots.append(_new_variable(module, name, value.shape, value.dtype))
        return slots

    def _step(
        self,
        results: list[tf.Tensor],
        operands: list[tf.Tensor],
        count: int,
        labels: list[tf.Tensor],
        slots: list[tf.Tensor],
    ) -> tf.Tensor:
        loss = tf.reduce_mean(_LOSSES[self.loss](*results, *labels))  # type: ignore[operator]
        gradients = dense_gradients(loss, operands[:count])
        with tf.control_dependencies([loss, *gradients]):  # They all read the old weights.
            directions = _adam_directions(gradients, slots) if slots else gradients
            updates = [
                raw.AssignSubVariableOp(resource=handle, value=self.learning_rate * direction)
                for handle, direction in zip(operands, directions, strict=False)
            ]
        with tf.control_dependencies(updates):
            return tf.identity(loss)


def _new_variable(module: Module, name: str, shape: tuple[int, ...], dtype: tf.DType) -> Value:
    name = tensors.free_node_name(module.graph, name)
    spec = dtype, tf.TensorShape(shape)
    handle = Builder(module.graph).op("VarHandleOp", dtype=dtype, shape=spec[1], shared_name=name)
    handle.node.name, handle.handle_data = name, (spec,)
    zeros = Tensor.of(np.zeros(shape, dtype.as_numpy_dtype), dtype)
    module.variables.append(Variable(name, handle, zeros))
    return handle


def _moved(slot: tf.Tensor, target: tf.Tensor, share: float | None = None) -> tf.Tensor:
    """The slot's new value: ``share`` of the way to the target, or without one, their sum."""
    old = tf.ensure_shape(raw.ReadVariableOp(resource=slot, dtype=target.dtype), target.shape)
    new = old + (target if share is None else (target - old) * share)
    with tf.control_dependencies([raw.AssignVariableOp(resource=slot, value=new)]):
        return tf.identity(new)


def _adam_directions(gradients: list[tf.Tensor], slots: list[tf.Tensor]) -> list[tf.Tensor]:
    steps, (first, second) = _moved(slots[0], tf.constant(1.0)), _BETAS
    correction = tf.sqrt(1 - second**steps) / (1 - first**steps)
    return [
        tf.cast(correction, gradient.dtype)
        * _moved(momentum, gradient, 1 - first)
        / (tf.sqrt(_moved(velocity, tf.square(gradient), 1 - second)) + _EPSILON)
        for gradient, momentum, velocity in zip(gradients, slots[1::2], slots[2::2], strict=True)
    ]
