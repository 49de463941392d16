import tensorflow as tf

from tests.ir.graphs import find, finish, live, start, traced
from tests.support import f32
from tfx_passes.ir import Cloner, clone_function, format_function, loops_in, verify
from tfx_passes.ir.clone import deep_clone, separate_control_flow


def looping():
    v = tf.Variable(1.0)

    def fn(x):
        v.assign_add(1.0)
        for i in tf.range(3):
            x = x * v if i > 0 else x
        return x

    return traced(fn, f32())


def test_cloner_replaces_operands_and_keeps_inner_edges():
    builder, x, y = start(x=[], y=[])
    first, second = builder.op("Neg", x), builder.op("Sin", x)
    total = builder.op("AddV2", first, second)
    total.node.add_controls([first.node])
    cloner = Cloner(builder.function, {x: y}, "copy/")
    total_copy, first_copy = cloner.clone([total.node, first.node])
    assert first_copy.inputs == [y] and total_copy.inputs == [first_copy.output, second]
    assert (total_copy.name, list(total_copy.controls)) == ("copy/AddV2", [first_copy])
    verify(live(finish(builder, cloner.value(total))))


def test_a_clone_is_equal_but_apart():
    module = looping()
    copy, text = clone_function(module.graph), format_function(module.graph)
    assert format_function(copy) == text
    assert copy.params[1].handle_data == module.graph.params[1].handle_data != ()
    assert loops_in(copy)[0].body is loops_in(module.graph)[0].body
    for node in list(copy.nodes):
        node.attrs.clear()
        node.erase()
    assert format_function(module.graph) == text
    verify(module)


def test_a_deep_clone_shares_no_function():
    module = looping()
    assert set(live(deep_clone(module.graph)).functions()).isdisjoint(module.functions())


def test_loops_with_one_body_are_separated_at_every_depth():
    module = looping()
    count = len(module.functions())
    Cloner(module.graph, {}).clone([find(module, "While")])
    for _ in range(2):
        separate_control_flow(module.roots())
        assert len(module.functions()) == 2 * count - 1
    verify(module)
