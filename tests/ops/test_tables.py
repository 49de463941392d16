"""The tables of facts, held to TensorFlow's registry and kernels."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import normal
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops import einsum, lists, operands, slopes, state, tf1, traits


@pytest.mark.parametrize("module", [lists, operands, slopes, state, tf1, traits])
def test_every_name_in_a_table_is_an_op(module):
    tables = {
        name: table
        for name, table in vars(module).items()
        if name.isupper() and isinstance(table, dict | frozenset | set | tuple)
    }
    tables.pop("FILLS_TABLE", None)  # Beginnings of names.
    assert tables
    assert [op for table in tables.values() for op in table if not op_def(op)] == []


@pytest.mark.parametrize(("op", "neutral"), traits.NEUTRAL_OPERAND.items())
def test_a_neutral_operand_changes_nothing(op, neutral):
    x, kernel = normal(2, 3), getattr(tf.raw_ops, op)
    names = [port.name for port in op_def(op).inputs]
    result = kernel(**dict(zip(names, [x, np.full(3, neutral, np.float32)], strict=True)))
    np.testing.assert_array_equal(result, x)


@pytest.mark.parametrize("op", sorted(traits.COMMUTATIVE - {"AddN"}))
def test_commutative_ops_are(op):
    x, y, kernel = normal(5), normal(5, seed=1), getattr(tf.raw_ops, op)
    np.testing.assert_array_equal(kernel(x=x, y=y), kernel(x=y, y=x))


@pytest.mark.parametrize(("op", "roles"), sorted(operands.ALONG_AXES.items()))
def test_the_operand_that_names_axes_is_an_integer_beside_the_data(op, roles):
    ports = op_def(op).inputs
    assert ports[roles.axes].name in ("axis", "dimension", "reduction_indices", "split_dim")
    assert [port.type_attr or port.dtype for port in ports[roles.data]] in (["T"], [tf.bool])


def test_axes_under_an_ellipsis_line_up_from_the_end():
    (first, second), result = einsum.terms(b"a...b, ...b -> ...a")
    assert einsum.axis_labels(first, einsum.ellipsis_rank(first, 4)) == ["a", -2, -1, "b"]
    assert einsum.axis_labels(second, einsum.ellipsis_rank(second, 2)) == [-1, "b"]
    assert einsum.axis_labels("ab", 3) == ["a", "b"] and result == "...a"
