"""The ``xla`` target."""

import tensorflow as tf

from tfx_passes.backends.backend import Backend, Obstacle
from tfx_passes.backends.pieces import (
    LOWER_LISTS,
    SIMPLIFY,
    STRUCTURE,
    TENSOR_LISTS,
    TF1_CONTROL_FLOW,
    TF1_TENSOR_ARRAYS,
    UNFUSE_LSTMS,
)
from tfx_passes.backends.xla.legality import LEGALITY
from tfx_passes.backends.xla.runtime import COMPILED
from tfx_passes.ir import Function, Node, region_of, regions_in
from tfx_passes.ops import traits
from tfx_passes.rewriting.context import Needs

# XLA drops assertions, and with them their messages.
_MAY_HANDLE_STRINGS = ("Const", "Identity", "IdentityN", "Assert")


def _computes_on_strings(node: Node) -> bool:
    if node.op in _MAY_HANDLE_STRINGS or region_of(node):
        return False
    return any(value.dtype is tf.string for value in (*node.inputs, *node.outputs))


def _has_strings(table: Node) -> bool:
    return tf.string in (table.attrs["key_dtype"], table.attrs["value_dtype"])


def _needs_xla(function: Function) -> bool:
    """Keras compiles the convolutions that the CPU's kernels lack, and the model relies on that."""
    is_leaf = not regions_in(function)
    return is_leaf and any(node.op in traits.DENSE_CONVOLUTIONS for node in function.nodes)


_STRINGS = Obstacle(
    "XLA has no string type; do this step outside the model", None, _computes_on_strings
)

XLA = Backend(
    "xla",
    "runs under jit_compile=True; variables stay",
    (
        *STRUCTURE,
        "decompose-resource-ops",
        "inline-tables",
        "hash-integers",
        "unpack-ragged-rows",
        UNFUSE_LSTMS,
        *SIMPLIFY,
        "lower-ops",
        "bound-ranges",
        "pad-growing-carries",
        *LOWER_LISTS,
        *SIMPLIFY,
        "lower-ops",
        "prepare-for-xla",
        "lower-ops",
        *SIMPLIFY,
        "recompute-loops{if-compiled=true}",
    ),
    COMPILED,
    (_STRINGS, TF1_CONTROL_FLOW, TF1_TENSOR_ARRAYS, TENSOR_LISTS),
    LEGALITY,
    Needs(
        fixed_shapes=True,
        can_fail=False,
        collects_by=None,
        keeps_table=_has_strings,
        keeps_call=_needs_xla,
    ),
    only_for_stored_models=("inline-tables",),
    required=("bound-ranges", "pad-growing-carries", "prepare-for-xla"),
)
