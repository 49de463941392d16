import numpy as np
import pytest
import tensorflow as tf

import tfx_passes
from controlflow import stage
from tests.controlflow.pipelining.embedding import (
    IDS,
    LABELS,
    STYLES,
    Model,
    assert_trains,
    reference,
)
from tests.passes.tpu.graphs import nodes_of
from tests.support import i32
from tfx_passes import testing
from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.ir import ancestors, loops_in
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.options import Options

STALE = "pipeline-loops{mode=stale}"


def pipelined(fn, passes=STALE, **options):
    """The rewritten function, and a list that gets its reports."""
    reports = []
    return tfx_passes.rewrite(fn, passes, on_report=reports.append, **options), reports


def test_the_references_differ_from_the_second_step_on():
    gaps = [np.abs(reference(n, True)[1] - reference(n, False)[1]).max() for n in (1, 2, 7)]
    assert gaps[0] == 0 and min(gaps[1:]) > 1e-3


@pytest.mark.parametrize("marks", ["tensorflow", "none"])
@pytest.mark.parametrize("style", [*STYLES, "one_read"])
def test_stale_lookups_miss_one_update(style, marks):
    model = Model(style, marks)
    model.assert_trains(pipelined(model.train)[0], stale=True)


def test_exact_mode_is_the_default_and_runs_only_the_host_ahead_of_a_whole_table():
    model = Model("read_assign")
    calls = [(n,) for n in (0, 1, 2, 3, 7)]
    outcome = testing.assert_fires("pipeline-loops", model.train, *calls, rtol=0, atol=0)
    assert outcome.report.passes[0].notes[2:] == [
        "host     | 0        | i            |  .",
        "forward  | .        | i-1          | n-1",
        "dense    | .        | i-1          | n-1",
        "backward | .        | i-1          | n-1",
    ]
    assert "_embedding_pipelining" not in outcome.after


def test_sequential_marks_are_consumed_without_overlap():
    model = Model(marks="sequential")
    outcome = testing.assert_fires(STALE, model.train, (0,), (3,), rtol=0, atol=0)
    assert outcome.ops["ResourceGather"] == 1
    assert "_embedding_pipelining" not in outcome.after


def test_the_report_has_the_chart_and_names_the_stale_lookup():
    model = Model()
    train, reports = pipelined(model.train)
    train.get_concrete_function()
    assert reports[0].passes[0].notes[1:] == [
        "stage    | prologue | steady state | epilogue",
        "host     | 0 1      | i            |  .   .",
        "forward  | 0 1      | i            |  .   .",
        "dense    | . 0      | i-1          | n-1  .",
        "backward | . .      | i-2          | n-2 n-1",
        "'while/ResourceGather' misses what 'while/ResourceScatterSub' wrote in the last step",
    ]


@pytest.mark.parametrize("style", STYLES)
def test_in_the_steady_state_the_dense_stage_and_the_table_do_not_wait_for_each_other(style):
    model = Model(style)
    module = TracedFunction(model.train.get_concrete_function()).module
    manager = PassManager(Options(STALE))
    assert manager.run(module).changed and not manager.run(module).changed
    (loop,) = (loop for function in module.functions() for loop in loops_in(function))
    stages = {
        name: {node for node in loop.body.nodes if node.name.startswith(f"stage_{name}/")}
        for name in ("forward", "dense", "backward")
    }
    assert {"MatMul", "AssignSubVariableOp"} <= {node.op for node in stages["dense"]}
    assert ancestors(stages["dense"]).isdisjoint(stages["forward"] | stages["backward"])
    assert ancestors(stages["forward"] | stages["backward"]).isdisjoint(stages["dense"])
    assert not ancestors(stages["forward"]).isdisjoint(stages["backward"])
    # A table in flight would be copied by each update.
    assert [5, 2] not in [p.shape for p in loop.body.params if p.dtype == tf.float32]


def test_a_saved_model(tmp_path):
    model = Model(marks="stage")
    tf.saved_model.save(model, str(tmp_path / "in"))
    assert tfx_passes.transform_saved_model(tmp_path / "in", tmp_path / "out", STALE).changed
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    assert_trains(loaded.train, loaded.table, loaded.weights, stale=True)


def test_under_xla():
    model = Model()
    model.assert_trains(tf.function(pipelined(model.train)[0], jit_compile=True), stale=True)


def test_marks_inside_calls_in_a_for_loop_with_a_tensor_list():
    model = Model(marks="stage")
    step = tf.function(model.step)

    def train(n):
        losses = tf.TensorArray(tf.float32, n, element_shape=())
        for i in tf.range(n):
            losses = losses.write(i, step(tf.gather(IDS, i), tf.gather(LABELS, i)))
        return tf.reduce_sum(losses.stack())

    model.assert_trains(pipelined(train)[0], stale=True)


def counted(model, iterator, n):
    loss = 0.0
    for _ in tf.range(n):
        loss += model.step(*next(iterator))
    return loss


def until_empty(model, iterator, n):
    loss = 0.0
    for ids, labels in iterator:
        loss += model.step(ids, labels)
    return loss


def fetching_ahead(model, iterator, n):
    loss, batch = 0.0, iterator.get_next_as_optional()
    while batch.has_value():
        loss += model.step(*batch.get_value())
        batch = iterator.get_next_as_optional()
    return loss


MODES = ["exact", "exact prefetch=true", "stale"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("loop", [counted, until_empty, fetching_ahead])
def test_an_iterator_is_advanced_as_often_as_before(loop, mode):
    model = Model(marks="stage")
    function, reports = pipelined(loop, f"pipeline-loops{{mode={mode}}}")
    batches = tf.data.Dataset.from_tensor_slices((IDS, LABELS))

    def train(n):
        iterator = iter(batches.take(8 if loop is counted else int(n)))
        loss = function(model, iterator, n)
        assert len(list(iterator)) == (8 - n if loop is counted else 0)
        return loss

    model.assert_trains(train, stale=mode == "stale")
    assert reports[0].changed == (mode != "exact" or loop is fetching_ahead)


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("batches", [0, 1, 2, 5])
def test_the_steps_in_flight_finish_when_the_data_runs_out(batches, mode):
    model = Model(marks="stage")
    function, _ = pipelined(counted, f"pipeline-loops{{mode={mode}}}")
    iterator = iter(tf.data.Dataset.from_tensor_slices((IDS, LABELS)).take(batches))
    with pytest.raises(tf.errors.OutOfRangeError):
        function(model, iterator, tf.constant(8))
    np.testing.assert_allclose(model.table, reference(batches, mode == "stale")[1], rtol=1e-5)


def test_declines_if_the_data_can_run_out_in_the_middle_of_a_step():
    def skipping(model, iterator, n):
        for _ in tf.range(n):
            next(iterator)
            model.step(*next(iterator))

    function, reports = pipelined(skipping)
    function(
        Model(marks="stage"),
        iter(tf.data.Dataset.from_tensor_slices((IDS, LABELS))),
        tf.constant(2),
    )
    assert not reports[0].changed and "steps in flight would be lost" in str(reports[0])


def over_dataset(model, batches):
    loss = 0.0
    for ids, labels in batches:
        loss += model.step(ids, labels)
    return loss


def reducing(model, batches):
    return batches.reduce(0.0, lambda loss, batch: loss + model.step(*batch))


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("loop", [over_dataset, reducing])
def test_a_loop_that_a_dataset_runs(loop, mode):
    model, batches = Model(marks="none"), tf.data.Dataset.from_tensor_slices((IDS, LABELS))
    function, reports = pipelined(loop, f"pipeline-loops{{mode={mode}}}")
    model.assert_trains(lambda n: function(model, batches.take(int(n))), stale=mode == "stale")
    assert reports[0].passes[0].changes == {"loops pipelined": 1}


def test_a_dataset_loop_without_state_keeps_its_place_among_effects():
    model = Model(marks="none")

    def train(n):
        model.table.assign(model.table * 2)
        for ids, labels in tf.data.Dataset.from_tensor_slices((IDS, LABELS)).take(n):
            model.step(ids, labels)
        return model.table + 0

    calls = [(np.int64(n),) for n in (0, 1, 5)]
    outcome = testing.assert_fires("pipeline-loops", train, *calls, rtol=0, atol=0)
    assert not outcome.ops["ReduceDataset"] and not outcome.ops["ScanDataset"]


def in_turn(source, step):
    total = 0.0
    for batch in source():
        total += step(*batch)
    return total


def by_optionals(source, step):
    iterator = iter(source())
    total, batch = 0.0, iterator.get_next_as_optional()
    while batch.has_value():
        total += step(*batch.get_value())
        with tf.control_dependencies([total]):  # Or else TensorFlow itself may fetch early.
            batch = iterator.get_next_as_optional()
    return total


@pytest.mark.parametrize(
    ("loop", "made"),
    [
        (in_turn, "outside"),
        (in_turn, "iterator"),
        (in_turn, "inside"),
        (in_turn, "in Python"),
        (by_optionals, "iterator"),
        (by_optionals, "inside"),
    ],
)
def test_exact_mode_waits_for_a_dataset_that_reads_the_table(loop, made):
    table = tf.Variable(tf.ones([50, 2]))

    def dataset():
        def read(i):
            if made == "in Python":
                return i[None], tf.reshape(tf.py_function(total, [], tf.float32), [])
            return i[None], total()

        options = tf.data.Options()
        options.autotune.enabled = False  # It would prefetch.
        return tf.data.Dataset.range(20).map(read).with_options(options)

    def total():
        return tf.reduce_sum(table)

    def step(ids, seen):
        with stage("forward"):
            rows = tf.gather(table, ids)
        rows = rows @ tf.eye(2) / 2
        with stage("backward"):
            write = tf.raw_ops.ResourceScatterSub(resource=table.handle, indices=ids, updates=rows)
        with tf.control_dependencies([write]):
            return tf.identity(seen)

    given = {"outside": dataset(), "iterator": iter(dataset())}.get(made)
    function, reports = pipelined(
        lambda given: loop(dataset if given is None else lambda: given, step), "pipeline-loops"
    )
    assert function(given) == sum(range(81, 101))
    assert not reports[0].changed
    assert ("prefetch=true" in str(reports[0])) == (made != "inside")


def test_declines_a_dataset_loop_with_a_break():
    model = Model(marks="none")

    def train(limit):
        for ids, labels in tf.data.Dataset.from_tensor_slices((IDS, LABELS)):
            if model.step(ids, labels) < limit:
                break

    testing.assert_declines(STALE, train, (1.0,), reason="a step can end it")


def test_two_tables_in_one_loop_inside_another():
    first, second = Model(marks="none"), Model("read_assign", "none")

    def train(n):
        loss = 0.0
        for _ in tf.range(tf.minimum(n, 1)):
            for i in tf.range(n):
                batch = tf.gather(IDS, i), tf.gather(LABELS, i)
                loss += first.step(*batch) + 0 * second.step(*batch)
        return loss

    function, _ = pipelined(train)
    function(tf.constant(7))
    np.testing.assert_allclose(second.table, reference(7, True)[1], rtol=1e-5)
    first.assert_trains(function, stale=True)


def test_callbacks_follow_the_schedule_in_stale_mode():
    log = []

    def train(n):
        for i in tf.range(n):
            for name in ("forward", "dense", "backward"):
                with stage(name):
                    tf.numpy_function(lambda i, name=name: log.append(f"{name[0]}{i}"), [i], [])

    function, reports = pipelined(train)
    for n, wanted in enumerate(["", "f0 d0 b0", "f0 d0 f1 b0 d1 b1", "f0 d0 f1 b0 d1 f2 b1 d2 b2"]):
        log.clear()
        function(tf.constant(n))
        assert " ".join(log) == wanted
    assert "now runs ahead of effects of the step before" in str(reports[0])


def test_an_optimizers_own_rows_are_never_stale():
    table, momentum = tf.Variable(tf.ones([5, 2])), tf.Variable(tf.zeros([5, 2]))

    def train(n):
        for i in tf.range(n):
            ids = tf.gather(IDS, i)
            slope = tf.gather(table, ids) @ tf.eye(2)
            change = slope - 0.5 * tf.gather(momentum, ids)
            momentum.scatter_add(tf.IndexedSlices(change, ids))
            table.scatter_sub(tf.IndexedSlices(change, ids))

    function, reports = pipelined(train)
    function.get_concrete_function(i32())
    assert [note.split()[0] for note in reports[0].passes[0].notes[6:]] == ["'while/Gather'"]


def test_rows_that_are_written_back_are_stale_only_if_marked():
    table = tf.Variable(tf.ones([5, 2]))

    def train(n, mark=lambda name: tf.name_scope(name)):
        for i in tf.range(n):
            with mark("forward"):
                rows = tf.gather(table, [i % 5])
            rows -= rows @ tf.eye(2) / 4
            with mark("backward"):
                table.scatter_update(tf.IndexedSlices(rows, [i % 5]))

    testing.assert_declines(STALE, train, (3,), reason="no stages")
    function, reports = pipelined(lambda n: train(n, stage))
    function.get_concrete_function(i32())
    assert "undoes the missed update" in str(reports[0])


@pytest.mark.parametrize("passes", ["pipeline-loops", STALE])
def test_a_condition_that_needs_the_dense_stage_is_declined_with_the_path(passes):
    model = Model()

    def train(limit):
        def body(i, loss):
            return i + 1, tf.add(loss, model.step(tf.gather(IDS, i), LABELS[0]), "total")

        return tf.while_loop(lambda i, loss: (loss < limit) & (i < 8), body, (0, 0.0))

    outcome = testing.assert_declines(passes, train, (9.0,), reason="its condition needs the later")
    assert "-> 'while/total' -> " in outcome.report.declined[0].reason


def test_a_counter_that_the_backward_stage_advances_is_not_read_stale():
    model, position = Model(), tf.Variable(0)

    def train(n):
        for _ in tf.range(n):
            with stage("forward"):
                ids = tf.gather(IDS, position)
            model.step(ids, LABELS[0])
            with stage("backward"):
                position.assign_add(1)

    reason = "its stage 'forward' needs the later stage 'backward'"
    testing.assert_declines(STALE, train, (3,), reason=reason)


def test_a_large_constant_is_stored_once():
    model, ids = Model(), np.tile(IDS, (500, 1))

    @tf.function(input_signature=[i32()])
    def train(n):
        for i in tf.range(n):
            model.step(tf.gather(ids, i), LABELS[0])

    graph_def = train.get_concrete_function().graph.as_graph_def()
    result = tfx_passes.transform_graph_def(graph_def, ["while"], STALE)
    assert sum(node.op == "ResourceGather" for node in nodes_of(result)) == 3
    assert result.ByteSize() < 2 * ids.nbytes
