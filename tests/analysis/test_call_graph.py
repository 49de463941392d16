import tensorflow as tf

from tests.ir.graphs import find, finish, live, start, traced
from tests.support import f32
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.ir import Branch, Call, Loop, regions_in, verify


def twice_calling_twice():
    leaf, a = start("leaf", a=[])
    function = finish(leaf, leaf.op("Sin", a))
    for name in ("middle", "top"):
        builder, x = start(name, x=[])
        function = finish(
            builder, builder.call(function, builder.call(function, [x]).outputs).output
        )
    return live(function)


def test_enclosing_regions_come_innermost_first():
    def fn(x):
        for i in tf.range(2):
            x = tf.function(tf.sin)(x) if i > 0 else x
        return x

    module = traced(fn, f32())
    around = CallGraph(module).enclosing(find(module, "Sin").function)
    assert list(map(type, around)) == [Call, Branch, Loop]


def test_unsharing_copies_one_level():
    module = twice_calling_twice()
    calls, (first, second) = CallGraph(module), regions_in(module.graph)
    assert not calls.is_private(first)
    assert calls.unshare(first)
    assert calls.parent(first.callee) == first and calls.parent(second.callee) == second
    assert len(calls.sites[find(module, "Sin").function]) == 4


def test_unshare_all_makes_a_tree():
    module = twice_calling_twice()
    CallGraph(module).unshare_all()
    calls, functions = CallGraph(module), module.functions()
    assert len(functions) == 7
    assert all(calls.is_private(region) for f in functions for region in regions_in(f))
    verify(module)


def test_what_the_outside_knows_is_not_private():
    module = traced(lambda x: tf.function(tf.sin)(x), f32())
    (call,) = regions_in(module.graph)
    original = call.callee
    module.exported[original] = None
    calls = CallGraph(module)
    assert not calls.is_private(call)
    assert calls.unshare(call) and call.callee is not original and calls.is_private(call)
    for owner, flag in ((call.callee, "sealed"), (call.node, "pinned")):
        setattr(owner, flag, True)
        assert not calls.is_private(call) and not calls.unshare(call)
        setattr(owner, flag, False)
