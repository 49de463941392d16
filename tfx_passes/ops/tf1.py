"""The ops of TF1: its control flow, tensor arrays, stacks and references."""

SWITCHES = ("Switch", "RefSwitch", "_SwitchN")
MERGES = ("Merge", "RefMerge")
ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")
V1_CONTROL_FLOW = frozenset(
    {*SWITCHES, *MERGES, *ENTERS, *EXITS, *NEXT_ITERATIONS, "LoopCond", "ControlTrigger"}
)


# How far each op leads into TF1's loops and conds; a loop is entered by an Enter and a Switch.
NESTING = {"Enter": 1, "Switch": 1, "_SwitchN": 1, "Merge": -1, "Exit": -2}
NEW_ARRAYS = ("TensorArrayV3", "StackV2")
ARRAY_GRADIENTS = ("TensorArrayGradV3", "TensorArrayGradWithShape")
ARRAY_WRITES = ("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")
ARRAY_READS = (
    "TensorArrayReadV3",
    "TensorArrayGatherV3",
    "TensorArrayConcatV3",
    "TensorArraySizeV3",
)
ARRAY_READS_OF_WHOLE_ELEMENTS = set(ARRAY_READS) - {"TensorArrayConcatV3"}
STACK_UPDATES = ("StackPushV2", "StackPopV2")
ARRAY_ACCESSES = (
    *ARRAY_GRADIENTS,
    *ARRAY_WRITES,
    *ARRAY_READS,
    *STACK_UPDATES,
    "TensorArrayCloseV3",
    "StackCloseV2",
)
REFERENCE_VARIABLES = ("VariableV2", "Variable")
ASSIGNMENTS = ("Assign", "AssignAdd", "AssignSub")
FORWARDS_REFERENCES = ("RefSwitch", "RefEnter", "RefExit", "RefIdentity", "RefNextIteration")


def is_v1_array_op(op: str) -> bool:
    return op.startswith(("TensorArray", "StackP", "StackV", "StackC"))
