"""Making .tflite files: with the stock converter, or op by op."""

import functools

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import tfx_passes
from tfx_passes.checking.consumers import open_model

BUILTINS, FLEX = tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS


def stock_file(file, function, specs, owner=None, **settings):
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner or tf.Module())
    for name, value in settings.items():
        *path, last = name.split("__")
        setattr(functools.reduce(getattr, path, converter), last, value)
    file.write_bytes(converter.convert())
    return file


def read_back(file, signature="serving_default"):
    """``run(feed)`` in TensorFlow."""
    folder = file.with_suffix("")
    if not folder.exists():
        tfx_passes.transform_saved_model(file, folder, passes=[])
    return open_model("tf", folder, signature)


def in_litert(file, signature="serving_default"):
    runner = Interpreter(model_path=str(file)).get_signature_runner(signature)
    return lambda feed: runner(**feed)


def unpacked(file):
    return schema.ModelT.InitFromPackedBuf(file.read_bytes())


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Fed:
    def __init__(self, array):
        self.array = array


class State(Fed):
    pass


def one_op(file, kind, operands, results, options=None, custom=None):
    """An operand is ``Fed``, ``State``, an array or None. Returns the file and its feed."""
    model = schema.ModelT(version=3, buffers=[schema.BufferT()])
    graph, feed = schema.SubGraphT(tensors=[], inputs=[]), {}

    def tensor(item, name):
        if item is None:
            return -1
        array = np.asarray(getattr(item, "array", item))
        dtype = getattr(schema.TensorType, array.dtype.name.upper())
        table = schema.TensorT(array.shape, dtype, name=name, isVariable=isinstance(item, State))
        if not isinstance(item, Fed):
            table.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        elif name.startswith("in") and not table.isVariable:
            graph.inputs.append(len(graph.tensors))
            feed[name] = array
        graph.tensors.append(table)
        return len(graph.tensors) - 1

    inputs = [tensor(item, f"in{number}") for number, item in enumerate(operands)]
    graph.outputs = [tensor(Fed(item), f"out{number}") for number, item in enumerate(results)]
    operator = schema.OperatorT(0, inputs, graph.outputs, customOptions=custom)
    name = type(options).__name__[:-1]
    if hasattr(schema.BuiltinOptions, name):
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        operator.builtinOptions = options
    elif options:
        operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
        operator.builtinOptions2 = options
    code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
    model.operatorCodes = [schema.OperatorCodeT(min(code, 127), kind, 1, code)]
    graph.operators, model.subgraphs = [operator], [graph]
    file.write_bytes(packed(model))
    return file, feed
