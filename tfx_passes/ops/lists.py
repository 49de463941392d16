"""Ops on tensor lists and optionals."""

# Where each list op has its `element_shape` operand.
ELEMENT_SHAPE_OPERAND = {
    "EmptyTensorList": 0, "TensorListReserve": 0, "TensorListFromTensor": 1, "TensorListSplit": 1,
    "TensorListScatter": 2, "TensorListScatterV2": 2, "TensorListGetItem": 2, "TensorListGather": 2,
    "TensorListPopBack": 1, "TensorListStack": 1, "TensorListConcatV2": 1,
}  # fmt: skip
# On list ops that are left for a converter, in the few forms that it converts rightly. Each has its
# own number, or `cse` would merge lists that the converter removes one by one.
NATIVE_LIST_MARK = "_tfx_native_list"
OPTIONAL_OPS = frozenset(
    {"OptionalFromValue", "OptionalNone", "OptionalGetValue", "OptionalHasValue"}
)

# They make a list to which nothing has been written.
BLANK_LISTS = ("TensorListReserve", "EmptyTensorList")
# How far each op moves the axes, between its first operand and its last result.
AXIS_SHIFTS = {
    "TensorListFromTensor": -1, "TensorListGetItem": 0, "TensorListPopBack": 0,
    "TensorListStack": 1, "TensorListGather": 1,
}  # fmt: skip
LIST_SCATTERS = ("TensorListScatter", "TensorListScatterV2", "TensorListScatterIntoExistingList")
# They take lists and optionals as well as tensors.
TAKES_ANY_CONTAINER = frozenset({"Identity", "IdentityN", "StopGradient", "ZerosLike", "AddN"})
# Where list ops take and give single elements; nested lists support only these.
ELEMENT_OPERAND = {"TensorListSetItem": 2, "TensorListPushBack": 1}
ELEMENT_RESULT = {"TensorListGetItem": 0, "TensorListPopBack": 1}
NEW_LISTS = frozenset({
    "EmptyTensorList", "TensorListReserve", "TensorListFromTensor", "TensorListSplit",
    "TensorListScatter", "TensorListScatterV2",
})  # fmt: skip
TAKES_NESTED_LISTS = {
    *ELEMENT_OPERAND, *ELEMENT_RESULT, "EmptyTensorList", "TensorListReserve", "TensorListLength",
    "TensorListResize", "TensorListElementShape", "TensorListConcatLists",
}  # fmt: skip
GIVES_TENSORS_ONLY = {
    "TensorListGetItem", "TensorListStack", "TensorListGather", "TensorListConcat",
    "TensorListConcatV2", "TensorListLength", "TensorListElementShape",
}  # fmt: skip
# They give one element of a container, or its length.
SINGLE_READS = ("TensorListPopBack", "TensorListGetItem", "TensorListLength", "OptionalGetValue")
LIST_CONCATS = ("TensorListConcat", "TensorListConcatV2")
NEVER_WRITES_ELEMENTS = frozenset({
    "TensorListFromTensor", "TensorListGetItem", "TensorListStack", "TensorListGather",
    "TensorListLength", "TensorListElementShape", "Identity", "IdentityN", "StopGradient",
})  # fmt: skip
BLANK_CONTAINERS = (*BLANK_LISTS, "OptionalNone")


def is_list_op(op: str) -> bool:
    return op.startswith("TensorList") or op == "EmptyTensorList"
