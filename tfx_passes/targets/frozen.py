"""The ``frozen`` target, and the part of it that other targets without variables share."""

from tfx_passes.analysis import op_facts
from tfx_passes.ir import Node
from tfx_passes.targets.target import Obstacle, Target


def _touches_variable(node: Node) -> bool:
    op = node.op
    is_read = op in op_facts.RESOURCE_READS and not op.startswith("LookupTable")
    return is_read or op in op_facts.VARIABLE_DECLARATIONS or op_facts.writes_variables(op)


VARIABLES = Obstacle("this target has no variables", "freeze", _touches_variable)

# Expects `keep-signatures`, structured control flow and inlined calls.
REMOVE_VARIABLES = ("freeze",)

FROZEN = Target(
    "frozen",
    "has no variable ops",
    ("keep-signatures", "inline", *REMOVE_VARIABLES, "sink-constants", "prune"),
    (VARIABLES,),
)
