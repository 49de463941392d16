import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from tests.search import trial
from tests.search.case import Case
from tests.support import f32, i32, normal, save
from tfx_passes import testing
from tfx_passes.backends import BACKENDS
from tfx_passes.ops.lists import OPTIONAL_OPS, is_list_op

raw = tf.raw_ops
FLOAT = {"element_dtype": tf.float32}
PASS = "lower-tensor-lists"
ROWS = [(normal(count, 3),) for count in (4, 1, 300)]


def lowered(fn, *calls, **options):
    outcome = testing.assert_fires(PASS, fn, *calls, **options)
    assert not outcome.report.declined
    assert not [op for op in outcome.ops if is_list_op(op) or op in OPTIONAL_OPS]
    return outcome


def forms(outcome):
    return outcome.report.passes[-1].changes


def empty(element_shape=-1, dtype=tf.float32):
    element_shape = tf.convert_to_tensor(element_shape, tf.int32)
    return raw.EmptyTensorList(
        element_shape=element_shape, max_num_elements=-1, element_dtype=dtype
    )


def push(items, item):
    return raw.TensorListPushBack(input_handle=items, tensor=item)


def stack(items, element_shape=-1):
    return raw.TensorListStack(input_handle=items, element_shape=element_shape, **FLOAT)


def test_a_list_that_is_only_read_becomes_a_gather():
    def horner(x):
        return tf.foldl(lambda total, row: 0.5 * total + row, x)

    outcome = lowered(horner, *ROWS, signature=[f32(None, 3)], gradients=True)
    assert forms(outcome)["gathers"] == 1
    assert not outcome.ops.keys() & {"TensorScatterUpdate", "ConcatV2"}


def test_a_read_only_list_needs_no_rank():
    def second(x):
        return tf.TensorArray(tf.float32, 0, dynamic_size=True).unstack(x).read(1)

    lowered(second, (normal(2),), (normal(3, 2, 2),), signature=[tf.TensorSpec(None)])


@pytest.mark.parametrize("reverse", [False, True])
def test_long_loops_are_tiled_and_stay_differentiable(reverse):
    def scan(x):
        return tf.scan(lambda h, row: tf.tanh(h + row), x, reverse=reverse)

    outcome = lowered(scan, *ROWS, signature=[f32(None, 3)], gradients=True, atol=1e-5)
    assert forms(outcome)["loops tiled"] == 1
    assert outcome.ops["StatelessWhile"] == 3


def test_tiles_end_anywhere():
    def squares(n):
        items = tf.TensorArray(tf.int32, n + 2, element_shape=[])
        for i in tf.range(n):
            items = items.write(i + 1, i * i + 1)
        return items.stack()

    lowered(squares, *[(count,) for count in (0, 1, 31, 32, 33, 255, 256, 257, 600)])


def test_elements_without_entries():
    lowered(lambda x: tf.map_fn(tf.sin, x), (normal(3, 0),), signature=[f32(None, None)])


def test_a_write_on_every_side_of_a_branch_is_tiled_too():
    def gate(x):
        out = tf.TensorArray(tf.float32, tf.shape(x)[0])
        for i in tf.range(tf.shape(x)[0]):
            out = out.write(i, tf.sin(x[i])) if x[i, 0] > 0 else out.write(i, -x[i])
        return out.stack()

    changes = forms(lowered(gate, *ROWS, signature=[f32(None, 3)], gradients=True))
    assert (changes["writes hoisted"], changes["loops tiled"]) == (1, 1)


def test_lists_that_start_from_one_empty_list_differ_in_rank():
    def both(x):
        start = empty()
        return stack(push(start, x)), stack(push(start, x[0]))

    assert forms(lowered(both, ROWS[0]))["empty lists copied"] == 1


def test_a_short_static_loop_writes_in_place():
    outcome = lowered(lambda x: tf.map_fn(tf.exp, x), ROWS[0], gradients=True)
    assert "loops tiled" not in forms(outcome)
    assert outcome.ops["TensorScatterUpdate"] == 1


def test_a_loop_whose_condition_has_effects_is_not_tiled():
    tests = tf.Variable(0)

    def count_up(n):
        def body(i, items):
            return i + 1, items.write(i, i)

        start = tf.TensorArray(tf.int32, n, element_shape=[])
        return tf.while_loop(lambda i, _: (tests.assign_add(1) > 0) & (i < n), body, (0, start))[
            1
        ].stack()

    assert "loops tiled" not in forms(lowered(count_up, (70,)))


def test_effects_in_a_tiled_loop_run_once_an_iteration():
    total = tf.Variable(0.0)

    def running(x):
        return tf.map_fn(lambda row: total.assign_add(row[0]) * row, x, parallel_iterations=1)

    assert forms(lowered(running, *ROWS, signature=[f32(None, 3)]))["loops tiled"] == 1


def test_element_shape_unknown_until_the_first_write():
    def select(x):
        return tf.map_fn(lambda row: tf.boolean_mask(row, x[0] > 0), x, infer_shape=False)

    lowered(select, (normal(4, 5),), (normal(70, 2),), signature=[f32(None, None)])


@pytest.mark.parametrize("dtype", [tf.string, tf.bool, tf.int64, tf.float64, tf.uint8])
def test_other_dtypes(dtype):
    values = (
        np.array([b"a", b"", b"c"])
        if dtype == tf.string
        else np.array([1, 0, 3], dtype.as_numpy_dtype)
    )

    def shuffle(x):
        items = tf.TensorArray(dtype, 5).write(4, x[0]).scatter([0, 2], x[1:])
        return items.stack(), tf.map_fn(lambda item: item, x)

    lowered(shuffle, (values,), signature=[tf.TensorSpec([None], dtype)])


def test_unset_elements_read_as_zeros_in_the_shape_asked_for():
    def read(x, n):
        blank = raw.TensorListReserve(element_shape=-1, num_elements=3, **FLOAT)
        declared = raw.TensorListReserve(element_shape=tf.stack([n + 1]), num_elements=2, **FLOAT)
        one = raw.TensorListSetItem(input_handle=blank, index=1, item=x)
        return [
            raw.TensorListGetItem(input_handle=one, index=0, element_shape=-1, **FLOAT),
            raw.TensorListGetItem(input_handle=one, index=2, element_shape=tf.stack([n]), **FLOAT),
            stack(one),
            stack(blank, tf.stack([n])),
            stack(declared),
        ]

    lowered(read, (normal(2), 5), (normal(4), 0), signature=[f32(None), i32()])


def test_an_overwritten_element_may_have_another_shape():
    def replace(a, b):
        items = raw.TensorListReserve(element_shape=-1, num_elements=1, **FLOAT)
        for item in (a, b):
            items = raw.TensorListSetItem(input_handle=items, index=0, item=item)
        return stack(items)

    calls = [(normal(5), normal(2)), (normal(1), normal(3))]
    assert forms(lowered(replace, *calls, signature=[f32(None), f32(None)])) == {"padded lists": 1}


def test_split_and_concat_with_unequal_lengths():
    def regroup(x, lengths):
        parts = raw.TensorListSplit(
            tensor=x, element_shape=[-1, 3], lengths=tf.cast(lengths, tf.int64)
        )
        last = raw.TensorListGetItem(
            input_handle=parts, index=tf.size(lengths) - 1, element_shape=-1, **FLOAT
        )
        parts = raw.TensorListSetItem(input_handle=parts, index=0, item=2 * last)
        return raw.TensorListConcat(input_handle=parts, **FLOAT)

    calls = [(normal(6, 3), [1, 0, 5]), (normal(2, 3), [2]), (normal(0, 3), [0, 0])]
    lowered(regroup, *calls, signature=[f32(None, 3), i32(None)])


def test_concat_takes_the_lengths_of_unset_elements_from_leading_dims():
    def join(x, leading):
        items = raw.TensorListReserve(element_shape=[-1, 3], num_elements=3, **FLOAT)
        items = raw.TensorListSetItem(input_handle=items, index=1, item=x)
        leading = tf.cast(leading, tf.int64)
        return raw.TensorListConcatV2(
            input_handle=items, element_shape=-1, leading_dims=leading, **FLOAT
        )

    lowered(
        join, (normal(2, 3), [4, 9, 1]), (normal(2, 3), [0]), signature=[f32(None, 3), i32(None)]
    )


def test_scatter_keeps_the_last_of_equal_indices():
    def scatter(x, indices):
        return stack(raw.TensorListScatter(tensor=x, indices=indices, element_shape=[3]))

    lowered(
        scatter,
        (normal(4, 3), [5, 1, 5, 1]),
        (normal(0, 3), []),
        signature=[f32(None, 3), i32(None)],
    )


def test_element_shape_is_what_was_declared():
    def ask(x, n):
        lists = empty(-1), empty([-1, 3]), empty(tf.stack([n, 3]))
        return [
            raw.TensorListElementShape(input_handle=push(items, x), shape_type=tf.int64)
            for items in lists
        ]

    lowered(ask, (normal(2, 3), 2), (normal(2, 3), -1), signature=[f32(None, 3), i32()])


def test_a_batch_of_lists():
    def batched(x):
        batch = tf.stack([empty([]), push(empty([]), 7.0), empty([])])
        for row in x:
            batch = raw.TensorListPushBackBatch(input_handles=batch, tensor=row)
        batch = raw.TensorListConcatLists(input_a=batch, input_b=batch, **FLOAT)
        return [stack(items) for items in (*tf.unstack(batch, 3), batch[1])]

    assert forms(lowered(batched, *ROWS[:2], signature=[f32(None, 3)]))["batches"] == 1


def test_lists_of_lists():
    def triangle(x):
        outer = empty([], tf.variant)
        for i in tf.range(tf.shape(x)[0]):
            inner = empty([3])
            for row in x[: i + 1]:
                inner = push(inner, row)
            outer = push(outer, inner)
        total = tf.zeros([3])
        for _ in x:
            outer, inner = raw.TensorListPopBack(
                input_handle=outer, element_shape=-1, element_dtype=tf.variant
            )
            total = tf.sin(total) + tf.reduce_mean(tf.reshape(stack(inner), [-1, 3]), 0)
        return total

    lowered(triangle, *ROWS[:2], signature=[f32(None, 3)])


def with_gradient(function):
    def both(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sin(function(x))
        return y, tape.gradient(y, x)

    return both


def gated(h, row):
    return tf.cond(tf.reduce_sum(row) > 0, lambda: tf.tanh(h * row), lambda: tf.exp(-h * h) + row)


GRADIENTS = {
    "cond": lambda x: gated(x, x * x - 0.7),
    "cond with unlike sides": lambda x: tf.cond(
        tf.size(x) > 3, lambda: tf.gather(x, tf.argsort(x[:, 0])), lambda: tf.exp(x * x[0])
    ),
    "loops on both sides": lambda x: tf.cond(
        tf.size(x) > 3, lambda: tf.map_fn(tf.sin, x), lambda: tf.scan(gated, x)
    ),
    "scan": lambda x: tf.scan(lambda h, row: tf.tanh(h * row), x),
    "cond in a loop": lambda x: tf.scan(gated, x),
    "loop in a cond": lambda x: tf.cond(
        tf.size(x) > 3, lambda: tf.map_fn(tf.sin, x), lambda: x * x
    ),
    "nested loops": lambda x: tf.map_fn(lambda a: tf.foldl(lambda h, b: tf.sin(h * b), x, a), x),
    "second order": lambda x: with_gradient(lambda x: tf.foldl(lambda h, b: h * b, x))(x)[1],
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_the_lists_and_optionals_of_gradients(name):
    lowered(with_gradient(GRADIENTS[name]), *ROWS[:2], signature=[f32(None, 3)], atol=1e-5)


def test_a_function_called_with_different_lists():
    @tf.function(input_signature=[tf.TensorSpec([], tf.variant), tf.TensorSpec(None)])
    def twice(items, item):
        return push(push(items, item), item)

    def use(x):
        return stack(twice(empty(), x)), stack(twice(empty(), x[0]))

    assert forms(lowered(use, ROWS[0]))["functions specialised"] == 1


def test_out_of_range_is_still_an_error():
    def read(x, i):
        items, _ = raw.TensorListPopBack(
            input_handle=raw.TensorListFromTensor(tensor=x, element_shape=[3]),
            element_shape=[3],
            **FLOAT,
        )
        return raw.TensorListGetItem(input_handle=items, index=i, element_shape=[3], **FLOAT)

    outcome = lowered(read, (normal(4, 3), 2))
    with pytest.raises(tf.errors.InvalidArgumentError):
        outcome.function(tf.constant(normal(4, 3)), tf.constant(3))


def test_declines_a_list_in_a_signature(tmp_path):
    source = save(
        tmp_path / "in",
        lambda x: {"y": raw.TensorListFromTensor(tensor=x, element_shape=[3], name="rows")},
        x=f32(None, 3),
    )
    report = tfx_passes.transform_saved_model(source, tmp_path / "out", [PASS], verify=True)
    assert {(item.node, "is an output of" in item.reason) for item in report.declined} == {
        ("rows", True)
    }
    model = tf.saved_model.load(tmp_path / "out")
    np.testing.assert_array_equal(
        stack(model.signatures["serving_default"](x=ROWS[0][0])["y"]), ROWS[0][0]
    )
    with pytest.raises(tfx_passes.RefusedError, match=r"rows.*is an output of"):
        tfx_passes.transform_saved_model(source, tmp_path / "tflite", target="tflite")
    assert not (tmp_path / "tflite").exists()


def test_declines_a_list_in_tf_data():
    def through_dataset(x):
        data = tf.data.Dataset.from_tensors(x).map(lambda rows: tf.map_fn(tf.sin, rows))
        return data.get_single_element()

    testing.assert_declines(PASS, through_dataset, ROWS[0], reason="as in tf.data")


def test_declines_a_list_that_another_op_takes():
    def serialise(x):
        return tf.strings.length(tf.io.serialize_tensor(push(empty(), x), name="encode"))

    testing.assert_declines(PASS, serialise, ROWS[0], reason="SerializeTensor 'encode'")


def test_declines_elements_of_different_ranks():
    def mixed(x):
        items = raw.TensorListConcatLists(
            input_a=push(empty(), x), input_b=push(empty(), x[0]), **FLOAT
        )
        return raw.TensorListGetItem(input_handle=items, index=1, element_shape=-1, **FLOAT)

    testing.assert_declines(PASS, mixed, ROWS[0], reason="differ in rank")


def test_lowers_what_it_can_beside_a_declined_list():
    def both(x):
        return tf.strings.length(tf.io.serialize_tensor(push(empty(), x))), tf.map_fn(tf.sin, x)

    outcome = testing.assert_fires(PASS, both, ROWS[0])
    assert len(outcome.report.declined) == 1
    assert {op for op in outcome.ops if is_list_op(op)} == {"EmptyTensorList", "TensorListPushBack"}


def prefixes(x, ends):
    """A list of ``x[:, :end]`` for each of the ``ends``."""

    def add(i, items):
        return i + 1, push(items, x[:, : ends[i]])

    return tf.while_loop(lambda i, _: i < tf.size(ends), add, (0, empty([-1, -1])))[1]


def limited(x, ends):
    def add(i, items):
        return i + 1, push(items, x)

    start = raw.EmptyTensorList(element_shape=[2, 3], max_num_elements=ends[0], **FLOAT)
    return stack(tf.while_loop(lambda i, _: i < ends[1], add, (0, start))[1])


def limited_to_two(x, ends):
    return limited(x, [2, ends[1]])


def mapped_prefixes(x, ends):
    spec = tf.TensorSpec([2, None])
    return tf.map_fn(lambda end: x[:, :end], ends, fn_output_signature=spec, infer_shape=False)


FAIL_ON_OTHER_ENDS = [
    lambda x, ends: stack(prefixes(x, ends)),
    lambda x, ends: raw.TensorListGather(
        input_handle=prefixes(x, ends), indices=[1, 0], element_shape=-1, **FLOAT
    ),
    lambda x, ends: raw.TensorListConcat(input_handle=prefixes(x, ends), **FLOAT)[0],
    mapped_prefixes,
    limited,
    limited_to_two,
]


@pytest.mark.parametrize("target", ["tflite", "onnx"])
@pytest.mark.parametrize("function", FAIL_ON_OTHER_ENDS)
def test_elements_of_other_shapes_and_full_lists_are_still_errors(function, target):
    feeds = [[normal(2, 3), np.int32(ends)] for ends in ([2, 2], [2, 3], [1, 1], [2, 2])]
    case = Case("", lambda *x: [function(*x)], [f32(2, 3), i32(None)], feeds, must_fail=True)
    assert case.is_valid() and len(case.failing_feeds) == 1
    assert trial.try_together(BACKENDS[target], [case]) == [trial.OK]


def test_declines_lists_with_different_limits():
    def fill(x, flag):
        def start(limit):
            return raw.EmptyTensorList(element_shape=[3], max_num_elements=limit, **FLOAT)

        return stack(push(tf.cond(flag, lambda: start(1), lambda: start(0)), x))

    testing.assert_declines(PASS, fill, (normal(3), True), reason="max_num_elements")


@pytest.mark.parametrize("is_in_branch", [False, True])
def test_the_lists_of_a_gradient_need_no_assertion(is_in_branch):
    def slope(x, n):
        def power():
            return tf.while_loop(lambda _: True, lambda y: [y * y], [x], maximum_iterations=n)[0]

        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cond(n > 0, power, lambda: x) if is_in_branch else power()
        return tape.gradient(y, x)

    assert "Assert" not in lowered(slope, (normal(3), 2), signature=[f32(3), i32()]).ops
