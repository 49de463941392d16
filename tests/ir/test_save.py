import pytest
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDefLibrary

from tests.ir.graphs import finish, start
from tfx_passes import RefusedError
from tfx_passes.ir import Tensor
from tfx_passes.ir.save import save_library


def saved(function):
    library = FunctionDefLibrary()
    name = save_library(function, library, [])[function]
    return next(fdef for fdef in library.function if fdef.signature.name == name)


def test_no_node_takes_a_name_that_grappler_inlines_under():
    inner, a = start("inner", a=[])
    builder, x = start(x=[])
    call = builder.call(finish(inner, inner.op("Sin", a)), [x])
    clashing, harmless = builder.op("Sin", call.output), builder.op("Cos", x)
    call.name, clashing.node.name, harmless.node.name = "layer", "layer/Sin", "layer/Cos"
    names = [node.name for node in saved(finish(builder, clashing, harmless)).node_def]
    assert names == ["layer", "layer_Sin", "layer/Cos"]


def test_nor_one_that_loading_gives_to_a_result():
    inner, a = start("inner", a=[])
    builder, x = start(x=[])
    call = builder.call(finish(inner, inner.op("Sin", a), inner.op("Cos", a)), [x])
    clashing = builder.op("Sin", call.outputs[1])
    call.name, clashing.node.name = "layer", "layer/Identity_1"
    names = [node.name for node in saved(finish(builder, clashing)).node_def]
    assert names == ["layer", "layer_Identity_1"]


def test_a_call_becomes_stateful_with_its_function():
    inner, _ = start("inner", a=[])
    builder, x = start(x=[])
    callee = finish(inner, inner.op("Timestamp"))
    fdef = saved(finish(builder, builder.call(callee, [x]).output))
    assert fdef.signature.is_stateful and fdef.node_def[0].op == "StatefulPartitionedCall"


def test_repeated_results_get_a_node_each():
    builder, x = start(x=[])
    y = builder.op("Sin", x)
    assert len(set(saved(finish(builder, y, y, x)).ret.values())) == 3


def test_constants_beyond_the_proto_limit_are_refused_unread():
    builder, _ = start(x=[])
    weight = builder.constant(Tensor(tf.float32, (2**30,), pytest.fail))
    with pytest.raises(RefusedError, match=r"4\.0 GB .* keep the weights in variables"):
        saved(finish(builder, weight))
