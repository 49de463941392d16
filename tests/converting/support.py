"""Opening a converted file as its users do, and reading what is in it."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

both_endings = pytest.mark.parametrize("ending", [".tflite", ".onnx"])


def opened(file, signature="serving_default"):
    """``run(**arrays)``, with nothing but the runtime."""
    if Path(file).suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(model_path=str(file)).get_signature_runner(signature)
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    return lambda **feed: dict(zip(names, session.run(names, feed), strict=True))


def ops_in(file):
    if Path(file).suffix == ".onnx":
        import onnx

        graphs = [onnx.load(file).graph]
        for graph in graphs:  # Grows.
            graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        return Counter(node.op_type for graph in graphs for node in graph.node)
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(Path(file).read_bytes())
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    operators = (op for graph in model.subgraphs for op in graph.operators or ())
    return Counter(names[model.operatorCodes[op.opcodeIndex].builtinCode] for op in operators)


def assert_close(got, want):
    np.testing.assert_allclose(got, np.asarray(want), 1e-4, 1e-5, strict=True)
