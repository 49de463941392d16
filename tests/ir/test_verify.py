import pytest
import tensorflow as tf

from tests.ir.graphs import find, start, traced
from tests.support import f32, i32
from tfx_passes import InvalidGraphError
from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.ir import Builder, Loop, verify

BREAKAGES = {}


def breaks(message):
    return lambda damage: BREAKAGES.setdefault(message, damage)


@pytest.fixture(scope="module")
def concrete():
    inner = tf.function(tf.cos)

    def fn(x, n):
        h = tf.sin(tf.negative(x))
        (h,) = tf.while_loop(lambda h: h[0] < 1, lambda h: [h + 1], [h])
        return inner(tf.switch_case(n, [lambda: h, lambda: h * 2]))

    return tf.function(fn).get_concrete_function(f32(2), i32())


@breaks("reads 'Neg:0', which is not in the function")
def _(module):
    find(module, "Neg").erase()


@breaks("'Neg:0' is used outside the function")
def _(module):
    start()[0].op("Sin", find(module, "Neg").output)


@breaks("not among the users of 'Neg:0'")
def _(module):
    find(module, "Neg").output.users.clear()


@breaks("waits for 'NoOp', which is not in the function")
def _(module):
    find(module, "Neg").add_controls([start()[0].barrier([])])


@breaks("not among those that wait for 'Neg'")
def _(module):
    find(module, "Sin").controls[find(module, "Neg")] = None


@breaks("depends on its own result")
def _(module):
    find(module, "Neg").add_controls([find(module, "Sin")])


@breaks("the op is not registered")
def _(module):
    find(module, "Neg").become("Nonsense", [], {})


@breaks("lacks the attribute 'T'")
def _(module):
    del find(module, "Neg").attrs["T"]


@breaks("does not take T=tf.string")
def _(module):
    find(module, "Neg").attrs["T"] = tf.string


@breaks(r"operands are \(int32\), but the op declares \(float32\)")
def _(module):
    find(module, "Neg").set_input(0, module.graph.params[1])


@breaks(r"results are \(float32, bool\), but the op declares \(float32\)")
def _(module):
    find(module, "Neg").add_output(tf.bool, tf.TensorShape([]))


@breaks("takes 1 values, not 2")
def _(module):
    find(module, "PartitionedCall").add_input(module.graph.params[0])


@breaks(r"takes float32\[2\] in slot 0, not float32\[3\]")
def _(module):
    find(module, "PartitionedCall").set_input(0, Builder(module.graph).constant([1.0, 2, 3]))


@breaks(r"returns int32\[\] in slot 0, not float32\[2\]")
def _(module):
    callee = find(module, "PartitionedCall").attrs["f"]
    callee.exit.set_inputs([Builder(callee).constant(1)])


@breaks(r"the body returns float32\[3\] in slot 2, not float32\[2\]")
def _(module):
    loop = Loop(find(module, "While"))
    loop.node.outputs[2].shape = tf.TensorShape([None])
    loop.body.exit.set_input(2, Builder(loop.body).constant([1.0, 2, 3]))


@breaks("its condition has 0 results")
def _(module):
    Loop(find(module, "While")).cond.exit.set_inputs([])


@breaks("branch index is not int32")
def _(module):
    find(module, "Case").set_input(0, module.graph.params[0])


@breaks("calls itself")
def _(module):
    callee = find(module, "PartitionedCall").attrs["f"]
    Builder(callee).call(callee, callee.params)


@breaks("the input or variable 'n' was removed")
def _(module):
    module.graph.params.pop().replace_uses(Builder(module.graph).constant(0))


@breaks("the output '0' was removed")
def _(module):
    module.graph.exit.set_inputs([])


@pytest.mark.parametrize("message", BREAKAGES)
def test_each_invariant_can_fail(concrete, message):
    module = TracedFunction(concrete).module
    verify(module)
    BREAKAGES[message](module)
    with pytest.raises(InvalidGraphError, match=message):
        verify(module)


def test_the_message_says_where():
    module = traced(lambda x: tf.sin(x, name="wave"), f32())
    del find(module, "Sin").attrs["T"]
    with pytest.raises(InvalidGraphError, match=r"Sin node 'wave' in '.*lambda"):
        verify(module)
