"""Every op that TensorFlow registers on a resource or a reference is accounted for."""

import re

import tensorflow as tf

from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops.state import RESOURCE_READS, writes_variables
from tfx_passes.passes.resources.decompose.table import DECLINED, FORMULAS

# These neither compute nor can be made any simpler.
PRIMITIVE = {
    "ReadVariableOp", "AssignVariableOp", "VarIsInitializedOp", "DestroyResourceOp",
    "DisableCopyOnRead", "Assign", "IsVariableInitialized", "DestroyTemporaryVariable",
    "DebugGradientRefIdentity", "RefEnter", "RefExit", "RefIdentity", "RefMerge",
    "RefNextIteration", "RefSelect", "RefSwitch",
}  # fmt: skip
NOT_VARIABLES = re.compile(
    "Accumulator|Barrier|BoostedTrees|Collective|Dataset|ImportEvent|Iterator|MemoryCache|Mutex"
    "|Queue|Reader|SeedGenerator|Stack|StatsAggregator|Summary|Table|TensorArray"
)


def takes_a_handle(op):
    definition = op_def(op)
    return definition and any(p.is_ref or p.dtype == tf.resource for p in definition.inputs)


def test_every_variable_op_is_handled_or_declined_with_a_reason():
    registered = {op for op in dir(tf.raw_ops) if takes_a_handle(op)}
    composite = {op for op in registered - PRIMITIVE if not NOT_VARIABLES.search(op)}
    assert composite == FORMULAS.keys() | DECLINED.keys()
    assert not FORMULAS.keys() & DECLINED.keys()
    assert all(DECLINED.values())


def test_the_effect_analysis_knows_each_of_them():
    assert [op for op in FORMULAS if not (writes_variables(op) or op in RESOURCE_READS)] == []


def test_no_attribute_is_overlooked():
    # Types follow from the operands, and the others do not change the result.
    harmless = {"T", "dtype", "Index", "Tindices", "use_locking", "validate_indices"}
    for op, formula in FORMULAS.items():
        attrs = dict.fromkeys(op_def(op).attr_types)
        assert attrs.keys() - formula.options(attrs).keys() <= harmless, op
