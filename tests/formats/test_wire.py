import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfx_passes.formats.disk.wire import write_message
from tfx_passes.ir import Builder, Function, Module, Tensor
from tfx_passes.ir.save import save_graph


@pytest.mark.parametrize("name", ["several_signatures", "v1_training"])
def test_pieces_parse_as_the_whole(saved, name, tmp_path):
    data = (saved(name) / "saved_model.pb").read_bytes()
    write_message(SavedModel.FromString(data), tmp_path / "file")
    assert SavedModel.FromString((tmp_path / "file").read_bytes()) == SavedModel.FromString(data)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16, tf.bool, tf.complex64, tf.qint8])
def test_weights_that_are_left_out_reach_the_file(dtype, tmp_path):
    strided = np.arange(600).reshape(20, 30).astype(dtype.as_numpy_dtype).T
    module = Module(Function("graph"))
    for array in (strided, strided[:2, :2], strided[::-1, 3]):
        Builder(module.graph).constant(Tensor.of(np.tile(array, 5), dtype))
    whole, light, weights = GraphDef(), GraphDef(), []
    save_graph(module, whole)
    save_graph(module, light, left_out=weights)
    assert len(weights) == 2 and light.ByteSize() < 600
    write_message(light, tmp_path / "file", weights)
    assert GraphDef.FromString((tmp_path / "file").read_bytes()) == whole
