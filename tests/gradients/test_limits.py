import tensorflow as tf

from gradients.installation import stock_gradient
from gradients.limits import ABSENT, is_listed
from gradients.registry import all_gradients
from tests.support import needs_newest
from tfx_passes._tf_private import registered_op_def

FLOATS = {tf.as_dtype(name).as_datatype_enum for name in ("float32", "float64", "complex64")}


def has_floats(definition, ports):
    allowed = {attr.name: attr.allowed_values.list.type or FLOATS for attr in definition.attr}
    return any(
        FLOATS.intersection(allowed.get(port.type_attr or port.type_list_attr, [port.type]))
        for port in ports
    )


@needs_newest("have fewer gradients")
def test_each_op_on_floats_has_either_a_gradient_or_a_reason():
    definitions = filter(None, map(registered_op_def, dir(tf.raw_ops)))
    ops = [
        d.name
        for d in definitions
        if has_floats(d, d.input_arg) and has_floats(d, d.output_arg) and not d.deprecation.version
    ]
    assert len(ops) > 600
    with_gradient = {op for op in ops if op in all_gradients() or stock_gradient(op)}
    with_gradient.remove("PreventGradient")  # Its gradient function only raises.
    assert {op for op in ops if is_listed(op, ABSENT)} == set(ops) - with_gradient
