import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.support import f32, normal, save
from tfx_passes import testing

PASS = "prepare-for-xla"


def compiled(outcome, *args):
    return tf.function(outcome.function, jit_compile=True)(*map(tf.constant, args))


def counted(n):
    """``n``, in a form that XLA cannot know while compiling."""
    return tf.while_loop(lambda i: i < n, lambda i: (i + 1,), (0,))[0]


def test_positions_count_from_the_true_end():
    def tail(x, n):
        y = x[: counted(n)]
        strided = y[::-1], y[1::2], y[-2::-2], y[9:0:-1, None]
        return y[-1], y[-2:], y[:-1], tf.transpose(y)[..., -1], tf.ones_like(y), *strided

    args = normal(6, 2), 4
    outcome = testing.assert_fires(PASS, tail, args, (args[0], 1), gradients=True)
    for got, want in zip(compiled(outcome, *args), tail(tf.constant(args[0]), 4), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_loop_over_no_rows_compiles():
    def total(x):
        result = tf.zeros([2])
        for i in tf.range(tf.shape(x)[0]):
            result += x[i, 1:] + x[-1 - i, 0]
        return result

    outcome = testing.assert_fires(PASS, total, (normal(4, 3),), signature=[f32(None, 3)])
    np.testing.assert_array_equal(compiled(outcome, normal(0, 3)), [0, 0])


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor"])
def test_resizing_ignores_the_padding(op):
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]

    def resize(x, n):
        crop = x[:, : counted(n), : counted(n + 1)]
        sizes = ([5, 3], [1, 9])
        return [
            getattr(tf.raw_ops, op)(images=crop, size=s, **mode) for mode in modes for s in sizes
        ]

    x = normal(1, 8, 8, 2)
    outcome = testing.assert_fires(PASS, resize, (x, 4), (x, 1), (x, 7), atol=1e-5)
    assert op not in outcome.ops
    for got, want in zip(compiled(outcome, x, 4), resize(tf.constant(x), 4), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_leaves_tensors_of_known_size_alone():
    def edges(x):
        return x[-1], x[-2:], tf.ones_like(x)

    assert not testing.check(PASS, edges, (normal(3, 2),), signature=[f32(None, 2)]).report.changed


def test_declines_an_op_that_would_read_the_padding():
    def singular_values(x):
        return tf.linalg.svd(x[: tf.size(tf.where(x[:, 0] > 0))], compute_uv=False)

    testing.assert_declines(
        PASS, singular_values, (abs(normal(4, 3)),), signature=[f32(4, 3)], reason="padding"
    )


def test_the_gradient_of_a_product_in_a_loop_still_compiles():
    def slope(x):
        def step(i, y):
            return i + 1, y + tf.reduce_prod(tf.vectorized_map(lambda a: a * x, y), 1)

        with tf.GradientTape() as tape:
            tape.watch(x)
            _, y = tf.while_loop(lambda i, _: i < 2, step, (0, tf.ones(3)), maximum_iterations=2)
        return tape.gradient(y, x)

    x = tf.constant([0.7, 0.3])
    compiled = tf.function(tfx_passes.rewrite(slope, target="xla"), jit_compile=True)
    np.testing.assert_allclose(compiled(x), slope(x), 1e-5)


def test_sizes_behind_a_custom_gradient_or_a_shared_call_are_not_padded(tmp_path):
    kernel = normal(1, 1, 2, 2)
    shared = tf.function(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), jit_compile=True)

    def serve(x):
        return {"y": tf.nn.conv2d(shared(shared(tf.nn.silu(x + 1))), kernel, 1, "SAME")}

    source = save(tmp_path / "in", serve, x=f32(None, 3, 3, 2))
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", target="xla", check=True)
    assert not any(entry.declined for entry in report.passes if entry.name == "prepare-for-xla")


def test_a_factorization_of_padded_matrices_is_refused():
    def factor(x, n):
        return tf.linalg.qr(x[: counted(n)], full_matrices=True)

    with pytest.raises(tfx_passes.RefusedError, match="XLA may count its padding"):
        tfx_passes.rewrite(factor, target="xla")(tf.ones([4, 3, 3]), tf.constant(2))


def test_diagonals_end_with_the_true_rows():
    def diagonals(x, n, k):
        return tf.linalg.diag_part(x[: counted(n)], k=k)

    x = normal(5, 4)
    fn = tfx_passes.rewrite(diagonals, target="xla")
    for k in (0, (0, 1)):
        compiled = tf.function(lambda x, n, k=k: fn(x, n, k), jit_compile=True)
        got = compiled(tf.constant(x), tf.constant(2))
        np.testing.assert_array_equal(got, tf.linalg.diag_part(x[:2], k=k))


def test_crops_that_depend_on_the_data_are_refused_on_a_padded_batch():
    def crop(x, n):
        return tf.batch_to_space(x[: counted(n)], [2], [[counted(n) - 1, 0]])

    with pytest.raises(tfx_passes.RefusedError, match="XLA may count its padding"):
        tfx_passes.rewrite(crop, target="xla")(tf.ones([4, 3, 3]), tf.constant(2))
