import tensorflow as tf

from tests.ir.graphs import finish, live, start
from tfx_passes.ir import format_function, format_module

TEXT = """\
func @main(%x: float32[?,4]) {
  %Const = Const() {value=1} : int32[]
  %Split = Split(%Const, %x) : float32[?,2], float32[?,2]
  %PartitionedCall = PartitionedCall(%Split:1, ^Const) {f=@main_1} : float32[*] on /CPU:0
  return %PartitionedCall, ^Split
}

func @main_1(%a: float32[*]) {
  %LeakyRelu = LeakyRelu(%a) {alpha=0.5} : float32[*]
  %LeakyRelu_1 = LeakyRelu(%LeakyRelu) : float32[*]
  return %LeakyRelu_1
}
"""


def test_text():
    inner, a = start("main", a=None)
    callee = finish(inner, inner.op("LeakyRelu", inner.op("LeakyRelu", a, alpha=0.5)))
    builder, x = start("main", x=[None, 4])
    axis = builder.constant(1)
    split = builder.node("Split", axis, x, num_split=2)
    call = builder.call(callee, split.outputs[1:])
    call.device = "/CPU:0"
    call.add_controls([axis.node])
    builder.function.exit.add_controls([split])
    assert format_module(live(finish(builder, call.output))) == TEXT


def test_names_and_strings_stay_text():
    builder, _ = start("f\n", x=[])
    value = builder.constant(b"\x1b[2J\n", tf.string)
    value.node.name = "\x1b[2J\n"
    lines = format_function(finish(builder, value)).split("\n")
    assert len(lines) == 4 and all(line.isprintable() for line in lines)
