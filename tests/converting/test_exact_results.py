"""Ops whose results the files must have to the last bit."""

import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.converting.support import both_endings, opened

SPEC = tf.TensorSpec([None], tf.int32)


def converted(function, file, *specs):
    tfx_passes.convert(tf.function(function, specs, autograph=False), file, check=False)
    return opened(file)


def test_tflite_computes_with_the_quotients_of_integers(tmp_path):
    def compute(a, b):
        ratio, scaled = a / b, a / 7 * 0.7
        results = [ratio, ratio * ratio, ratio + scaled, ratio - scaled, ratio / scaled]
        results += [f(ratio) for f in (tf.floor, tf.math.ceil, tf.round, tf.abs, tf.negative)]
        results += [tf.maximum(ratio, scaled), ratio * 1e300 * tf.cast(a, tf.float64)]
        results += [ratio < scaled, ratio >= 0.5, ratio == scaled, tf.stack([ratio, scaled])[1]]
        return {f"y{number}": y for number, y in enumerate(results)}

    rng, edges = np.random.default_rng(0), [0, 1, -1, 2, 3, 5, -10, 2**31 - 1, -(2**31)]
    a, b = (
        np.int32(
            [*pairs.ravel(), *rng.integers(-(2**31), 2**31, 3000) >> rng.integers(0, 31, 3000)]
        )
        for pairs in np.meshgrid(edges, edges)
    )
    found = converted(compute, tmp_path / "m.tflite", SPEC, SPEC)(a=a, b=b)
    for name, expected in compute(tf.constant(a), tf.constant(b)).items():
        np.testing.assert_array_equal(found[name], expected, name)


def test_tflite_refuses_float64_data(tmp_path):
    with pytest.raises(tfx_passes.RefusedError, match="double-to-float"):
        converted(lambda x: x / 3, tmp_path / "m.tflite", tf.TensorSpec([2], tf.float64))


@both_endings
def test_the_next_float(tmp_path, ending):
    powers = np.exp2(np.arange(-125, 128))
    sizes = np.float32([*powers, *powers * 1.5, *powers * (2 - 2**-23), 0, np.inf, np.nan])
    x = np.repeat(np.concatenate([sizes, -sizes]), 3)
    towards = np.resize(np.float32([np.inf, -np.inf, 1]), x.shape)
    specs = [tf.TensorSpec([None])] * 2
    run = converted(lambda x, to: {"y": tf.math.nextafter(x, to)}, tmp_path / f"m{ending}", *specs)
    with np.errstate(all="ignore"):
        # LiteRT flushes the step from 0, which is subnormal.
        np.testing.assert_allclose(run(x=x, to=towards)["y"], np.nextafter(x, towards), 0, 2e-45)


@both_endings
def test_stateless_uniform_numbers(tmp_path, ending):
    def draw(seed):
        return {"y": tf.random.stateless_uniform([37], tf.random.fold_in(seed, 3))}

    run = converted(draw, tmp_path / f"m{ending}", tf.TensorSpec([2], tf.int32))
    for seed in np.int32([[0, 0], [7, -3], [-(2**31), 2**31 - 1]]):
        np.testing.assert_array_equal(run(seed=seed)["y"], draw(seed)["y"])


def test_onnx_keeps_a_quotient_of_one_apart_from_a_product(tmp_path):
    def compute(a, b):
        x, y = tf.cast(a, tf.float32), tf.cast(b, tf.float32)
        return {"integers": tf.truncatediv(1, a) * b + 1, "floats": 1 / x * (y + 0) + 1}

    found = converted(compute, tmp_path / "m.onnx", SPEC, SPEC)(
        a=np.int32([2, -1]), b=np.int32([8, 9])
    )
    assert (found["integers"].tolist(), found["floats"].tolist()) == ([1, -8], [5, -8])


@both_endings
def test_one_weight_as_filters_of_two_shapes(tmp_path, ending):
    weights = tf.constant(np.arange(4096, dtype=np.float32).reshape(1, 1, 64, 64) % 7)

    def compute(x):
        other = tf.reshape(weights, [2, 1, 64, 32])
        return {"a": tf.nn.conv2d(x, weights, 1, "SAME"), "b": tf.nn.conv2d(x, other, 1, "SAME")}

    x = np.arange(256, dtype=np.float32).reshape(1, 2, 2, 64) % 5
    found = converted(compute, tmp_path / f"m{ending}", tf.TensorSpec(x.shape))(x=x)
    np.testing.assert_array_equal(found["b"], compute(x)["b"])


def test_onnx_picks_whole_rows_of_strings(tmp_path):
    def pick(x, i):
        return {"last": x[-1], "column": x[:, i]}

    specs = tf.TensorSpec([None, 2, 2], tf.string), tf.TensorSpec([], tf.int32)
    x = np.array(list("abcdefgh"), object).reshape(2, 2, 2)
    found = converted(pick, tmp_path / "m.onnx", *specs)(x=x, i=np.array(1, np.int32))
    assert found["last"].tolist() == x[-1].tolist()
    assert found["column"].tolist() == x[:, 1].tolist()
