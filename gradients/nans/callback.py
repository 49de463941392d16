"""A Keras callback that stops at the first NaN and says where it is born."""

import sys
from typing import Any

import keras
import tensorflow as tf

from gradients.nans.finding import Finding, find_nan
from tfx_passes.errors import UsageError

_KEY = "_tfx_replay"
_TRIES = 20  # Draws from TensorFlow's hidden generator cannot be repeated, only tried again.


class FindNan(keras.callbacks.Callback):
    """Stops ``fit`` at the first step whose loss or new weights are not finite, and replays it.

    It prints the ``Finding`` and keeps it as ``finding``. The model gets back the weights that it
    had before that step. It works with Keras 3 and with tf-keras.
    """

    def __init__(self) -> None:
        super().__init__()
        self.finding: Finding | None = None
        self._is_watching = False

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        count = getattr(model, "_steps_per_execution", None) or model.steps_per_execution
        if int(count) > 1:
            raise UsageError("FindNan has to see each step; compile with steps_per_execution=1")
        self.on_train_end()  # An error may have ended an earlier run.
        self.finding, self._is_watching, step = None, True, model.train_step

        @tf.autograph.experimental.do_not_convert
        def train_step(data: Any) -> Any:
            before = [tf.convert_to_tensor(variable) for variable in model.variables]
            logs = step(data)
            totals = [tf.reduce_sum(tf.cast(w, tf.float32)) for w in model.trainable_variables]
            total = tf.add_n([tf.cast(logs.get("loss", 0.0), tf.float32), *totals])
            return {**logs, _KEY: (tf.math.is_finite(total), data, before)}

        self._earlier = vars(model).get("train_step"), model.train_function
        model.train_step = train_step
        model.make_train_function(force=True)
        function = model.train_function

        def train_function(iterator: Any) -> Any:
            logs = dict(function(iterator))
            is_finite, data, before = logs.pop(_KEY)
            if not is_finite and not model.stop_training:
                model.stop_training = True
                self._replay(data, before)
            return logs

        model.train_function = train_function

    def on_train_end(self, logs: Any = None) -> None:
        if self._is_watching:
            step, self.model.train_function = self._earlier
            del self.model.train_step
            if step:
                self.model.train_step = step
            self._is_watching = False

    def _replay(self, data: Any, before: list[tf.Tensor]) -> None:
        model, (x, y, weights) = self.model, keras.utils.unpack_x_y_sample_weight(data)

        def loss(x: Any, y: Any, weights: Any) -> Any:
            return model.compute_loss(x, y, model(x, training=True), weights)

        def restore() -> None:
            for variable, value in zip(model.variables, before, strict=False):
                variable.assign(value)

        for _ in range(_TRIES):
            restore()
            if finding := find_nan(lambda: loss(x, y, weights)):
                self.finding = finding
                break
        restore()
        elsewhere = "the loss and its gradient are finite, so look at the optimizer or train_step"
        print(f"\nTraining stopped: {self.finding or elsewhere}", file=sys.stderr)

    def _implements_train_batch_hooks(self) -> bool:
        """tf-keras asks each callback these."""
        return False

    _implements_test_batch_hooks = _implements_predict_batch_hooks = _implements_train_batch_hooks
