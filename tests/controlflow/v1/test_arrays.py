import numpy as np
import pytest
import tensorflow as tf

from tests.controlflow.v1.support import BOTH, assert_declined, build, convert, tf1
from tests.support import normal

raw = tf.raw_ops
ROWS = [(normal(4, 3),), (normal(1, 3),)]
PRUNED = [*BOTH, "prune"]


def with_gradient(fn):
    def both(x):
        y = fn(x)
        return y, tf.gradients(tf.sin(y), x)

    return both


def test_map_fn_takes_the_forms_that_tf2_traces():
    ops = convert(lambda x: tf1.map_fn(tf.exp, x), *ROWS, shapes=[[None, 3]], passes=PRUNED).ops
    names = ("FromTensor", "Reserve", "GetItem", "SetItem", "Stack")
    assert {op: n for op, n in ops.items() if "List" in op} == {f"TensorList{n}": 1 for n in names}


def test_no_rows():
    convert(lambda x: tf1.map_fn(tf.exp, x), (normal(0, 3),), shapes=[[None, 3]])


@pytest.mark.parametrize(
    ("higher_order", "shape"), [(tf1.scan, [None, None]), (tf1.foldr, [None, 3])]
)
def test_gradients_of_higher_order_functions(higher_order, shape):
    fn = with_gradient(lambda x: higher_order(lambda a, row: tf.tanh(a) * row, x))
    convert(fn, *ROWS, shapes=[shape])


@pytest.mark.parametrize("grows", [False, True])
def test_unstacking_fewer_rows_than_the_size(grows):
    def fn(x):
        array = tf.TensorArray(tf.float32, 3 if grows else 6, grows, element_shape=[3]).unstack(x)
        return array.size(), array.stack()

    convert(fn, *ROWS, shapes=[[None, 3]])


def test_a_growing_array_of_ragged_elements():
    def fn(x):
        array = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
        body = lambda i, array: (i + 1, array.write(i, x[: i + 1] * x[i]))  # noqa: E731
        return tf1.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, array))[1].concat()

    convert(with_gradient(fn), *ROWS, shapes=[[None, 3]])


def test_gradients_of_unread_pieces_are_zeros_of_their_shape():
    def fn(x):
        array = tf.TensorArray(tf.float32, 3, clear_after_read=False, infer_shape=False)
        array = array.split(x, tf.constant([1, 2, 1], tf.int64))
        return array.read(1) * array.read(1)

    convert(with_gradient(fn), ROWS[0], shapes=[[None, None]])


def test_gradients_add_up_over_scatter_and_repeated_indices():
    def fn(x):
        array = tf.TensorArray(tf.float32, 6, clear_after_read=False).scatter([5, 0, 2, 1], x)
        return array.gather([2, 5, 2]) * array.read(2) + array.gather([0, 1, 2])

    convert(with_gradient(fn), ROWS[0], shapes=[[None, None]])


def test_a_gradient_array_with_a_shape_prefix():
    def fn(x):
        array = tf.TensorArray(tf.float32, 4).unstack(x)
        handle, flow = raw.TensorArrayGradWithShape(
            handle=array.handle, flow_in=array.flow, shape_to_prepend=[2], source="s"
        )
        flow = raw.TensorArrayWriteV3(handle=handle, index=1, value=x[:2], flow_in=flow)
        return raw.TensorArrayReadV3(handle=handle, index=0, flow_in=flow, dtype=tf.float32)

    convert(fn, ROWS[0], shapes=[[4, None]])


def test_a_write_is_seen_through_an_older_flow():
    def fn(x):
        array = tf.TensorArray(tf.float32, 2, element_shape=[3])
        with tf.control_dependencies([array.write(1, x[0]).flow]):
            y = array.stack()
        with tf.control_dependencies([y]), tf.control_dependencies([array.close()]):
            return y + 1.0

    convert(fn, ROWS[0], passes=PRUNED)


def test_the_gradient_of_nested_maps_keeps_every_inner_array():
    fn = with_gradient(lambda x: tf1.map_fn(lambda r: tf1.scan(tf.multiply, r), x))
    convert(fn, *ROWS, shapes=[[None, 3]], passes=PRUNED)


def test_an_array_made_in_a_branch_is_differentiated_in_a_later_one():
    def fn(x):
        return tf1.cond(tf.shape(x)[0] > 1, lambda: tf1.map_fn(tf.exp, x), lambda: -x)

    assert convert(with_gradient(fn), *ROWS, shapes=[[None, 3]]).ops["FakeParam"] == 0


def test_a_function_that_is_called_with_different_stacks():
    @tf.function(
        autograph=False, input_signature=[tf.TensorSpec(None, tf.resource), tf.TensorSpec([3])]
    )
    def push(stack, row):
        return raw.StackPushV2(handle=stack, elem=row * 2.0)

    def fn(x):
        a, b = (raw.StackV2(max_size=-1, elem_type=tf.float32) for _ in range(2))
        last = push(a, push(b, push(a, x[0])))
        popped = []
        for stack in (a, a, b):
            with tf.control_dependencies([last]):
                last = raw.StackPopV2(handle=stack, elem_type=tf.float32)
            popped.append(last)
        return popped

    convert(fn, ROWS[0])


def test_an_assertion_before_a_write_still_fails():
    def fn(x):
        with tf.control_dependencies([raw.Assert(condition=x[0, 0] < 9.0, data=["too large"])]):
            array = tf.TensorArray(tf.float32, 1)
        return array.write(0, x).read(0)

    converted = convert(fn, ROWS[0], passes=PRUNED)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        converted.model.run([(np.full((4, 3), 10.0),)])


def test_a_handle_that_escapes_is_declined():
    def fn(x):
        array = tf.TensorArray(tf.float32, 4).unstack(x)
        return array.stack(), raw.Size(input=array.handle, name="culprit")

    assert_declined(build(fn, ROWS[0]).read().module, "may do anything", "culprit", BOTH[1:])


def test_arrays_in_tf1_control_flow_are_declined():
    model = build(lambda x: tf1.map_fn(tf.exp, x), ROWS[0])
    assert_declined(model.read().module, "functionalize-control-flow", "map/", BOTH[1:])
