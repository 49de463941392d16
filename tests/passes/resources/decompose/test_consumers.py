"""The formulas as one pure model, in each stock consumer, against TensorFlow's kernels."""

import numpy as np
import pytest
import tensorflow as tf

from tests.passes.resources.decompose import cases
from tests.passes.resources.decompose.cases import optimizer, scatter, slice_assign
from tests.support import save
from tfx_passes.checking.consumers import open_model


def with_infinities(case):
    case.variables[0][2:4, 0] = -np.inf  # One row is overwritten, and one is not.
    return case


def all_cases(indices):
    """One of each way in which the formulas move and select values."""
    idle = dict.fromkeys(("accum", "linear", "grad"), np.zeros((5, 3), np.float32))
    return [
        with_infinities(scatter("ResourceScatterUpdate", indices=indices)),
        scatter("ResourceScatterNdAdd", indices=np.int64(indices)),
        optimizer("ResourceSparseApplyProximalAdagrad", indices=indices),
        optimizer("ResourceApplyFtrl", l2=0, **idle),
        with_infinities(slice_assign(np.s_[3:0:-2, ...], shape=(5, 3))),
        cases.skip("RngSkip", state=(-5, 6, 7)),
    ]


def operands_of(number, case):
    arrays = (*case.variables, *case.operands)
    return {f"x{number}_{slot}": array for slot, array in enumerate(arrays)}


def is_constant(case, slot):
    return (case.op, slot) in (("RngSkip", 1), ("ResourceStridedSliceAssign", 3))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    examples = all_cases(cases.REPEATED)
    specs = {
        name: tf.TensorSpec([None if n == len(cases.REPEATED) else n for n in a.shape], a.dtype)
        for number, case in enumerate(examples)
        for slot, (name, a) in enumerate(operands_of(number, case).items())
        if not is_constant(case, slot)
    }

    @tf.autograph.experimental.do_not_convert
    def fn(**inputs):
        outputs = {}
        for number, case in enumerate(examples):
            operands = operands_of(number, case).items()
            results = case.by_formula([inputs.get(name, tf.constant(a)) for name, a in operands])
            outputs |= {f"y{number}_{slot}": result for slot, result in enumerate(results)}
        return outputs

    return save(tmp_path_factory.mktemp("formulas"), fn, **specs), specs


@pytest.mark.parametrize("consumer", ["tflite", "onnx", "xla"])
def test_consumers_agree_with_the_kernels(model, consumer):
    path, specs = model
    run = open_model(consumer, path)
    for indices in (cases.REPEATED, []):
        numbered = list(enumerate(all_cases(indices)))
        feed = {name: a for pair in numbered for name, a in operands_of(*pair).items()}
        outputs = run({name: feed[name] for name in specs})
        for number, case in numbered:
            expected = case.by_kernel()
            results = [outputs[f"y{number}_{slot}"] for slot in range(len(expected))]
            cases.assert_same(results, expected, case)


def test_onnxruntime_moves_whole_rows_of_strings(tmp_path):
    case = scatter("ResourceScatterUpdate", "string", indices=[3])
    table, indices, updates = *case.variables, *case.operands

    @tf.autograph.experimental.do_not_convert
    def fn(table):
        return {"y": case.by_formula([table, tf.constant(indices), tf.constant(updates)])[0]}

    run = open_model("onnx", save(tmp_path, fn, table=tf.TensorSpec(table.shape, tf.string)))
    cases.assert_same([run({"table": table})["y"]], case.by_kernel(), case)
