"""The ``frozen`` target, and the part of it that other targets without variables share."""

from tfx_passes.backends.backend import Backend, Obstacle
from tfx_passes.backends.pieces import SIMPLIFY, STRUCTURE, UNFUSE_LSTMS
from tfx_passes.backends.tensorflow.runtime import TENSORFLOW
from tfx_passes.ops.state import is_variable_op

# `freeze` runs last, and says of each variable that is left why neither pass could take it.
VARIABLES = Obstacle("this target has no variables", "freeze", lambda node: is_variable_op(node.op))

# Expects `keep-signatures` and structured control flow, and leaves work for `prune`.
REMOVE_VARIABLES = ("state-to-io", "freeze")

# How the converters' pipelines start, and the part of that which a traced function skips.
FREEZE_FOR_CONVERTER = (
    "keep-signatures",
    "run-load-time-writes",
    *STRUCTURE,
    *REMOVE_VARIABLES,
    "dequantize{fake-quant=false}",  # tf2onnx fails on constant quantized weights.
    "inline-tables",
    "hash-integers",
    "unpack-ragged-rows",
    UNFUSE_LSTMS,
    "sink-constants",
    *SIMPLIFY,
)
ONLY_FOR_STORED_MODELS = ("keep-signatures", *REMOVE_VARIABLES, "inline-tables")

# Constants are not sunk: each signature would store its own copy, and Keras exports two.
FROZEN = Backend(
    "frozen",
    "has no variable ops",
    (
        "keep-signatures",
        "run-load-time-writes",
        "functionalize-control-flow",
        "inline",
        "convert-tensor-arrays",
        "convert-reference-variables",
        *REMOVE_VARIABLES,
        "prune",
    ),
    TENSORFLOW,
    (VARIABLES,),
)
