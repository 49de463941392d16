"""One step of each fused optimizer, as TensorFlow's CPU kernels compute it.

Each function takes the operands of the dense op in order, and returns the next value of its
variables. All are elementwise, so the sparse ops run them on rows.
"""

import tensorflow as tf
from tensorflow import Tensor

from tfx_passes.passes.resources.decompose.formula import Tensors
from tfx_passes.passes.resources.decompose.sizes import count


def gradient_descent(var: Tensor, lr: Tensor, grad: Tensor) -> Tensors:
    return (var - grad * lr,)


def momentum(
    var: Tensor, accum: Tensor, lr: Tensor, grad: Tensor, decay: Tensor, *,
    use_nesterov: bool = False,
) -> Tensors:  # fmt: skip
    accum = accum * decay + grad
    return var - (grad * lr + accum * decay * lr if use_nesterov else accum * lr), accum


def keras_momentum(
    var: Tensor, accum: Tensor, lr: Tensor, grad: Tensor, decay: Tensor, *,
    use_nesterov: bool = False,
) -> Tensors:  # fmt: skip
    accum = accum * decay - grad * lr
    return var + (accum * decay - grad * lr if use_nesterov else accum), accum


def adagrad(
    var: Tensor, accum: Tensor, lr: Tensor, grad: Tensor, *, update_slots: bool = True
) -> Tensors:
    if update_slots:
        accum = accum + grad * grad
    return var - grad * lr / tf.sqrt(accum), accum


def adagrad_v2(
    var: Tensor, accum: Tensor, lr: Tensor, epsilon: Tensor, grad: Tensor, *,
    update_slots: bool = True,
) -> Tensors:  # fmt: skip
    if update_slots:
        accum = accum + grad * grad
    return var - grad * lr / (tf.sqrt(accum) + epsilon), accum


def adadelta(
    var: Tensor, accum: Tensor, accum_update: Tensor, lr: Tensor, rho: Tensor, epsilon: Tensor,
    grad: Tensor,
) -> Tensors:  # fmt: skip
    accum = accum * rho + grad * grad * (1 - rho)
    update = tf.sqrt(accum_update + epsilon) / tf.sqrt(accum + epsilon) * grad
    return var - update * lr, accum, accum_update * rho + update * update * (1 - rho)


def adam(
    var: Tensor, m: Tensor, v: Tensor, beta1_power: Tensor, beta2_power: Tensor, lr: Tensor,
    beta1: Tensor, beta2: Tensor, epsilon: Tensor, grad: Tensor, *, use_nesterov: bool = False,
) -> Tensors:  # fmt: skip
    m, v = _towards(m, grad, beta1), _towards(v, grad * grad, beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    rate = lr * tf.sqrt(1 - beta2_power) / (1 - beta1_power)
    return var - direction * rate / (tf.sqrt(v) + epsilon), m, v


def amsgrad(
    var: Tensor, m: Tensor, v: Tensor, peak: Tensor, beta1_power: Tensor, beta2_power: Tensor,
    lr: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, grad: Tensor,
) -> Tensors:  # fmt: skip
    m, v = _towards(m, grad, beta1), _towards(v, grad * grad, beta2)
    peak = tf.maximum(peak, v)
    rate = lr * tf.sqrt(1 - beta2_power) / (1 - beta1_power)
    return var - m * rate / (tf.sqrt(peak) + epsilon), m, v, peak


def adamax(
    var: Tensor, m: Tensor, v: Tensor, beta1_power: Tensor, lr: Tensor, beta1: Tensor,
    beta2: Tensor, epsilon: Tensor, grad: Tensor,
) -> Tensors:  # fmt: skip
    m, v = _towards(m, grad, beta1), tf.maximum(beta2 * v, tf.abs(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


def rms_prop(
    var: Tensor, ms: Tensor, mom: Tensor, lr: Tensor, rho: Tensor, decay: Tensor, epsilon: Tensor,
    grad: Tensor,
) -> Tensors:  # fmt: skip
    ms = _towards(ms, grad * grad, rho)
    mom = mom * decay + grad * lr / tf.sqrt(ms + epsilon)
    return var - mom, ms, mom


def centered_rms_prop(
    var: Tensor, mg: Tensor, ms: Tensor, mom: Tensor, lr: Tensor, rho: Tensor, decay: Tensor,
    epsilon: Tensor, grad: Tensor,
) -> Tensors:  # fmt: skip
    mg, ms = _towards(mg, grad, rho), _towards(ms, grad * grad, rho)
    mom = mom * decay + grad * lr / tf.sqrt(ms - mg * mg + epsilon)
    return var - mom, mg, ms, mom


def sparse_centered_rms_prop(
    var: Tensor, mg: Tensor, ms: Tensor, mom: Tensor, lr: Tensor, rho: Tensor, decay: Tensor,
    epsilon: Tensor, grad: Tensor,
) -> Tensors:  # fmt: skip
    """The variance is a difference of close numbers, so the order of rounding shows."""
    mg, ms = mg * rho + grad * (1 - rho), ms * rho + grad * grad * (1 - rho)
    mom = mom * decay + grad * lr / tf.sqrt(ms + epsilon - mg * mg)
    return var - mom, mg, ms, mom


def add_sign(
    var: Tensor, m: Tensor, lr: Tensor, alpha: Tensor, sign_decay: Tensor, beta: Tensor,
    grad: Tensor,
) -> Tensors:  # fmt: skip
    m = m * beta + grad * (1 - beta)
    return var - lr * (alpha + sign_decay * tf.sign(grad) * tf.sign(m)) * grad, m


def power_sign(
    var: Tensor, m: Tensor, lr: Tensor, logbase: Tensor, sign_decay: Tensor, beta: Tensor,
    grad: Tensor,
) -> Tensors:  # fmt: skip
    m = m * beta + grad * (1 - beta)
    return var - lr * tf.exp(logbase * sign_decay * tf.sign(grad) * tf.sign(m)) * grad, m


def proximal_gradient_descent(
    var: Tensor, lr: Tensor, l1: Tensor, l2: Tensor, grad: Tensor
) -> Tensors:
    return (_shrink(var - grad * lr, lr * _positive_part(l1)) / (1 + l2 * lr),)


def proximal_adagrad(
    var: Tensor, accum: Tensor, lr: Tensor, l1: Tensor, l2: Tensor, grad: Tensor
) -> Tensors:
    accum = accum + grad * grad
    return *proximal_gradient_descent(var, lr / tf.sqrt(accum), l1, l2, grad), accum


def adagrad_da(
    var: Tensor, total: Tensor, squares: Tensor, grad: Tensor, lr: Tensor, l1: Tensor, l2: Tensor,
    step: Tensor,
) -> Tensors:  # fmt: skip
    total, squares = total + grad, squares + grad * grad
    step = tf.cast(tf.cast(step, tf.float32), var.dtype)  # Also for float64 variables.
    shrunk = _shrink(total, step * _positive_part(l1))
    return -lr * shrunk / (l2 * (step * lr) + tf.sqrt(squares)), total, squares


def sparse_adagrad_da(
    var: Tensor, total: Tensor, squares: Tensor, grad: Tensor, lr: Tensor, l1: Tensor, l2: Tensor,
    step: Tensor,
) -> Tensors:  # fmt: skip
    """For rows of several elements the kernel divides by the step, so step 0 gives NaN."""
    total, squares = total + grad, squares + grad * grad
    step = tf.cast(step, var.dtype)
    divisor = 1 + (step - 1) * tf.cast(count(var, 1) > 1, var.dtype)
    shrunk = _shrink(total / divisor, step / divisor * _positive_part(l1))
    return -shrunk / (l2 * (step / divisor) + tf.sqrt(squares) / (divisor * lr)), total, squares


def ftrl(
    var: Tensor, accum: Tensor, linear: Tensor, grad: Tensor, lr: Tensor, l1: Tensor, l2: Tensor,
    *powers: Tensor, multiply_linear_by_lr: bool = False, sparse: bool = False,
) -> Tensors:  # fmt: skip
    """``powers`` is ``lr_power``, which FtrlV2 precedes with ``l2_shrinkage``."""
    *shrinkage, lr_power = powers
    pull = grad + 2 * shrinkage[0] * var if shrinkage else grad
    old_scale, accum = accum**-lr_power, accum + grad * grad
    scale = accum**-lr_power
    if multiply_linear_by_lr:
        linear = linear + (pull * lr - (scale - old_scale) * var)
        l1, quadratic = l1 * lr, scale + 2 * l2 * lr
    else:
        linear = linear + (pull - (scale - old_scale) / lr * var)
        quadratic = scale / lr + 2 * l2
    if sparse:  # This kernel does divide zero by zero.
        return -_shrink(linear, l1) / quadratic, accum, linear
    active = tf.abs(linear) > l1
    # tf2onnx turns Select into arithmetic, so the side that is not taken must be finite too.
    quadratic = quadratic + tf.cast(~active, var.dtype)
    zero = tf.zeros([], var.dtype)
    return tf.where(active, -_shrink(linear, l1) / quadratic, zero), accum, linear


def _towards(average: Tensor, sample: Tensor, decay: Tensor) -> Tensor:
    return average + (sample - average) * (1 - decay)


def _positive_part(x: Tensor) -> Tensor:
    return tf.maximum(x, tf.zeros([], x.dtype))


def _shrink(x: Tensor, amount: Tensor) -> Tensor:
    return tf.sign(x) * _positive_part(tf.abs(x) - amount)
