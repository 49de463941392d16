import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.controlflow.tensor_lists.programs import FEEDS, SPECS, Program
from tests.support import save, slow
from tfx_passes import testing
from tfx_passes.checking.consumers import open_model
from tfx_passes.ops.lists import is_list_op


def traced(seed):
    program = Program(seed)
    return tf.function(lambda x, n: program(x, n), autograph=False)


@pytest.mark.parametrize("seed", [*range(6), *slow(range(6, 16))])
def test_values_are_the_same_after_lowering(seed):
    calls = [tuple(feed.values()) for feed in FEEDS]
    outcome = testing.assert_fires(
        "lower-tensor-lists", traced(seed), *calls, signature=list(SPECS.values()), atol=1e-4
    )
    assert not any(map(is_list_op, outcome.ops))


@pytest.mark.parametrize("seed", [4, 7, *slow([11, 13])])
@pytest.mark.parametrize("target", ["tflite", "onnx", "xla"])
def test_values_are_the_same_in_the_consumer(tmp_path, target, seed):
    source = save(tmp_path / "in", traced(seed), **SPECS)
    tfx_passes.transform_saved_model(
        source, tmp_path / "out", target=target, capacity=48, verify=True
    )
    original, converted = open_model("tf", source), open_model(target, tmp_path / "out")
    for feed in FEEDS:
        actual = converted(feed)
        for name, expected in original(feed).items():
            np.testing.assert_allclose(actual[name], expected, atol=1e-4, err_msg=name, strict=True)
