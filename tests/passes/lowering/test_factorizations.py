"""What the search leaves out: matrices that are not square, and the signs of vectors."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import assert_close, opened
from tests.support import f32, normal, save
from tfx_passes import RefusedError


def leading_part(a):
    s, u, v = tf.linalg.svd(a)
    return tf.matmul(u[:, :2] * s[:2], v[:, :2], transpose_b=True)


def rebuilt(a):
    s, u, v = tf.linalg.svd(a)
    return u @ tf.linalg.diag(s) @ tf.transpose(v)


def absolute(a):
    values, v = tf.linalg.eigh(a[:3, :3])
    return tf.matmul(v * tf.abs(values), v, transpose_b=True)


@pytest.mark.parametrize(("shape", "ending"), [((6, 3), ".tflite"), ((3, 5), ".onnx")])
def test_results_in_which_the_signs_cancel(tmp_path, shape, ending):
    def serve(a):
        q, r = tf.linalg.qr(a)
        products = {f.__name__: f(a) for f in (leading_part, rebuilt, absolute, tf.linalg.pinv)}
        return {"q": q, "r": r, **products}

    file, a = tmp_path / f"out{ending}", normal(*shape)
    tfx_passes.convert(save(tmp_path / "in", serve, a=f32(*shape)), file, check=False)
    got = opened(file)(a=a)
    for name, want in serve(tf.constant(a)).items():
        assert_close(got[name], want.numpy())


@pytest.mark.parametrize(
    "use",
    [
        lambda u, v: u,
        lambda u, v: u @ v,
        lambda u, v: tf.matmul(u, v, transpose_a=True),
        lambda u, v: tf.matmul(u[:, :2], v[:, 1:], transpose_b=True),
        lambda u, v: tf.matmul(u + 1, v, transpose_b=True),
        lambda u, v: tf.abs(u @ np.ones([3, 3], np.float32)),
    ],
)
def test_results_that_depend_on_the_signs_are_refused(use):
    with pytest.raises(RefusedError, match="Svd node"):
        tfx_passes.rewrite(lambda a: use(*tf.linalg.svd(a)[1:]), target="onnx")(normal(3, 3))


def test_a_basis_that_is_not_unique_is_refused():
    with pytest.raises(RefusedError, match="Svd node"):
        tfx_passes.rewrite(lambda a: tf.abs(tf.linalg.svd(a, True)[1]), target="onnx")(normal(4, 2))
