"""What the targets believe of their consumers, held to the consumers themselves."""

import re

import pytest
import tensorflow as tf

import tfx_passes
from tests.search import functions, hunt, trial
from tests.search.workers import Journal
from tests.support import f32, save, slow
from tfx_passes.backends import BACKENDS
from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.manager import PassManager
from tfx_passes.pages.text import describe_model
from tfx_passes.rewriting.options import Options


@pytest.mark.parametrize(
    "target", [*(each for each in hunt.TARGETS if each != "onnx"), *slow(["onnx"])]
)
def test_a_sample_of_common_functions_comes_out_right(target):
    names = (
        "erf atan2 lgamma cumprod top_k segment_mean unsorted_segment_max gelu silu einsum inv "
        "cholesky extract_patches crop_and_resize rgb_to_hsv stft roll one_hot argmax max_pool3d "
        "bincount floordiv bitwise_and searchsorted"
    )
    numbers = [
        n
        for n, case in enumerate(functions.CASES)
        if case.name.rpartition(".")[2] in names.split()
        and not case.prefix
        and "sparse" not in case.name
    ]
    for start in range(0, len(numbers), 8):
        verdicts = hunt.try_functions(
            Journal(), target, numbers[start : start + 8], transforms=True
        )
        assert set(verdicts) == {trial.OK}


@pytest.mark.parametrize("target", [".tflite", *slow(["onnx", "xla"])])
def test_a_sample_of_applications_comes_out_right(target):
    wanted = re.compile(
        r"tf.nn.safe_embedding_lookup_sparse.*mean|ragged tf.(add|map_fn|ragged.cross_hashed)"
        r"|tf.sparse.cross_hashed|the gradient of tf.(linalg.det|reduce_prod|signal.stft)"
        r"|tf.random.stateless_truncated_normal"
    )
    numbers = [n for n, case in enumerate(functions.CASES) if wanted.match(str(case))]
    assert hunt.try_functions(Journal(), target, numbers, transforms=True) == [trial.OK] * 10


def test_a_gelu_is_left_for_tflite_to_fuse():
    reports = []
    tfx_passes.rewrite(tf.nn.gelu, target="tflite", on_report=reports.append)(tf.ones(3))
    assert "Erfc lowered" not in str(reports[0])


@pytest.fixture
def stuck(tmp_path):
    def serve(x):
        return {"y": tf.math.special.spence(tf.math.erf(x)), "z": tf.math.special.dawsn(x)}

    return save(tmp_path / "in", serve, x=f32(None, 3, 3))


def test_inspect_lists_every_blocker_and_what_will_remain(stuck):
    now, later = describe_model(stuck, PassManager(Options(target="tflite"))).split(
        "Still blocking"
    )
    assert "lower-ops helps\n    Erf 1" in now and "no pass helps\n    Dawsn 1, Spence 1" in now
    assert "Spence node" in later and "Dawsn node" in later and "Erf" not in later


def test_an_op_without_a_lowering_is_refused_unless_it_is_allowed(stuck, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(
        tfx_passes.RefusedError, match=r"Spence node '.*Spence'.*--allow-ops=Spence"
    ):
        tfx_passes.transform_saved_model(stuck, out, target="onnx", allow_ops=["Dawsn"])
    assert not out.exists()
    tfx_passes.transform_saved_model(stuck, out, target="onnx", allow_ops=["Dawsn", "Spence"])


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_bfloat16_on_many_axes_is_refused_without_going_in_circles(target):
    options = Options(target=target)
    concrete = tf.function(tf.nn.softsign).get_concrete_function(
        tf.TensorSpec([None, 2, 1, 2, 2], tf.bfloat16)
    )
    report = PassManager(options).attempt(TracedFunction(concrete).module)
    assert report.nodes_after < 20
    with pytest.raises(tfx_passes.RefusedError, match="bfloat16"):
        PassManager(options).run(TracedFunction(concrete).module)


def test_a_rule_that_needs_a_constant_says_so():
    with pytest.raises(tfx_passes.RefusedError, match=r"Cumprod.*axis is known only at run time"):
        tfx_passes.rewrite(tf.math.cumprod, target="tflite")(tf.ones([2, 2]), tf.constant(0))


def test_a_form_that_no_test_has_shown_is_illegal():
    def unusual(x):
        return tf.nn.fractional_avg_pool(x, [1.0] * 4, seed=1)[0]

    for target in BACKENDS.keys() & hunt.TARGETS:
        with pytest.raises(tfx_passes.RefusedError, match=r"lacks this op.*--allow-ops=Fractional"):
            tfx_passes.rewrite(unusual, target=target)(tf.ones([1, 1, 1, 1]))
    with pytest.raises(tfx_passes.RefusedError, match=r"ArgMax.*unless 'dimension' is a constant"):
        tfx_passes.rewrite(tf.argmax, target="onnx")(tf.ones([2, 2]), tf.constant(0))
