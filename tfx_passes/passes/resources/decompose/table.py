"""Which ops on variables have a formula, and why the others have none."""

from tfx_passes.ops.state import GENERATOR_DRAWS
from tfx_passes.passes.resources.decompose import basic, generators, scatters, slices, training

FORMULAS = {
    op: formula
    for family in (basic, generators, scatters, slices, training)
    for op, formula in family.FORMULAS.items()
}


DECLINED = {
    **dict.fromkeys(
        GENERATOR_DRAWS,
        "it draws and advances in one kernel; draw with a tf.random.stateless_* op instead",
    ),
    **dict.fromkeys(
        ("AssignVariableXlaConcatND", "ReadVariableXlaSplitND"),
        "it shards a variable across accelerators; export the model without that sharding",
    ),
    "SdcaShrinkL1": "it updates a whole list of TF1 variables; shrink each with Assign instead",
}
