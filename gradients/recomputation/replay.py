"""``recompute``: calling a pure block so that its gradient runs it again."""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from gradients.recomputation.pure import PureBlock
from tfx_passes.errors import UsageError


def recompute(fn: Callable[..., Any]) -> Callable[..., Any]:
    """``fn``, run again during back-propagation instead of keeping its intermediate values.

    The second run sees the same random draws and the same values of variables, and writes
    nothing. ``fn`` is traced as by ``tf.function``. Also a decorator.

    Raises:
        RefusedError: on a call, if ``fn`` does something that cannot be replayed.
    """
    if not callable(fn):
        raise UsageError(f"recompute needs a function, not a {type(fn).__name__}")
    is_method = inspect.isfunction(fn) and fn.__code__.co_varnames[:1] == ("self",)
    shared = _tracer(fn)
    # Each instance may create variables in its first call.
    by_instance: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    blocks: weakref.WeakKeyDictionary[Any, PureBlock] = weakref.WeakKeyDictionary()

    @tf.autograph.experimental.do_not_convert
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():  # As a plain function would, it sees Python's state anew.
            tracer = _tracer(fn)
        elif is_method and args:
            tracer = by_instance.get(args[0]) or by_instance.setdefault(args[0], _tracer(fn))
        else:
            tracer = shared
        arguments = *tf.nest.map_structure(_as_tensor, (args, kwargs)), _keras_training()
        concrete = tracer.get_concrete_function(*arguments)
        if concrete not in blocks:
            blocks[concrete] = PureBlock(concrete)
        signature = concrete.function_type
        operands = [*signature.unpack_inputs(signature.bind(*arguments)), *concrete.captured_inputs]
        for variable in (*concrete.variables, *tf.nest.flatten(arguments)):
            if isinstance(variable, tf.Variable) and variable.trainable:
                variable.read_value()  # Makes tapes watch it.
        return signature.pack_output(_call(blocks[concrete], operands))

    # A layer's attributes are not those of a function.
    return functools.update_wrapper(recomputed, fn, updated=())


def _tracer(fn: Callable[..., Any]) -> Any:
    def block(args: Any, kwargs: Any, training: Any) -> Any:  # `training` only tells traces apart.
        return fn(*args, **kwargs)

    return tf.function(block)


def _as_tensor(value: Any) -> Any:
    return tf.convert_to_tensor(value) if isinstance(value, np.ndarray) else value


def _keras_training() -> Any:
    """Keras hands ``training`` down to inner layers outside of their arguments."""
    state = sys.modules.get("keras.src.backend.common.global_state")
    return state and getattr(state.get_global_attribute("current_call_ctx"), "training", None)


def _call(block: PureBlock, operands: list[tf.Tensor]) -> list[tf.Tensor]:
    inputs = block.freeze(operands)
    outputs = block.run([tf.stop_gradient(each) for each in inputs])
    block.update(operands, outputs)
    results = outputs[: block.result_count]
    sources = [i for i, each in enumerate(inputs) if _is_float(each) or each.dtype == tf.resource]
    targets = [i for i, each in enumerate(results) if _is_float(each)]
    if not sources or not targets:
        return results
    floats = [results[i] for i in targets]
    expected = dict(zip(targets, floats, strict=True)) if block.calls_python else {}
    has_run = None if tf.executing_eagerly() else _true_after(floats)

    def gradient(*upstream: Any) -> list[Any]:
        pairs = zip(targets, upstream, strict=True)
        given = {i: tf.convert_to_tensor(each) for i, each in pairs if each is not None}
        late = inputs
        if has_run is not None and not tf.executing_eagerly():
            # Grappler and XLA would merge two runs on the same operands, or start this one early.
            is_due = has_run & _true_after(given.values())
            late = [
                tf.where(is_due, each, tf.zeros([], each.dtype))
                if _is_float(each) or (block.has_seed and each is inputs[-1])
                else each
                for each in inputs
            ]
        return block.pull_back(late, given, tuple(sources), expected)

    attached = tf.custom_gradient(lambda *_: (floats, gradient))(*(inputs[i] for i in sources))
    for i, each in zip(targets, attached, strict=True):
        results[i] = each
    return results


def _is_float(tensor: tf.Tensor) -> bool:
    return tensor.dtype.is_floating or tensor.dtype.is_complex


def _true_after(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    """True, but known only once ``tensors`` are. Optimizers drop control edges."""
    firsts = (tf.reshape(tf.stop_gradient(each), [-1])[:1] for each in tensors)
    total = sum(tf.reduce_sum(tf.cast(tf.math.real(each), tf.float32)) for each in firsts)
    return ~tf.logical_and(total > 1, total < 0)
