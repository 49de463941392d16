"""Running an op in other types that the consumer has, between casts."""

from collections.abc import Mapping

import tensorflow as tf

from tfx_passes.backends.legality.forms import Form, type_attr
from tfx_passes.backends.legality.table import Legality
from tfx_passes.ir import Builder, Node, Value
from tfx_passes.ir.op_defs import Port, op_def

# The cast back wraps an integer around just as the narrow op would.
_WIDER = {
    tf.bool: (tf.int32,),
    **dict.fromkeys((tf.float16, tf.bfloat16), (tf.float32,)),
    **dict.fromkeys((tf.int8, tf.uint8, tf.int16, tf.uint16), (tf.int32, tf.int64)),
    **dict.fromkeys((tf.int32, tf.uint32), (tf.int64,)),
}
# Floats that hold every value of a type, for ops that only move or compare values.
_EXACT_FLOAT = {
    **dict.fromkeys((tf.bool, tf.int8, tf.uint8, tf.int16, tf.uint16), tf.float32),
    **dict.fromkeys((tf.int32, tf.uint32), tf.float64),
}
_ONLY_SELECT = frozenset({
    "BatchToSpaceND", "DepthToSpace", "MaxPool", "Relu6", "ResizeBilinear", "ResizeNearestNeighbor",
    "SpaceToBatchND", "SpaceToDepth", "UnsortedSegmentMax", "UnsortedSegmentMin",
})  # fmt: skip
# Their results depend on the type's width or limits.
_WIDTH_MATTERS = frozenset({
    "Bitcast", "Cast", "LeftShift", "NextAfter", "RightShift", "PopulationCount",
})  # fmt: skip
# The attributes with the type of positions, sizes or axes, which fit in either of these.
_INDEX_ATTRS = frozenset({
    "Index", "TI", "Targmax", "Taxis", "Tblock_shape", "Tcrops", "Tdim", "Tidx", "Tindex",
    "Tindices", "Tk", "Tlabels", "Tlen", "Tmultiples", "Tnumsegments", "Tpaddings", "Tperm",
    "Tsegmentids", "Tshape", "Tshift", "index_type", "out_idx", "out_type", "output_type",
})  # fmt: skip
_INDEX_TYPES = (tf.int32, tf.int64)


def can_widen(node: Node, dtype: tf.DType) -> bool:
    key = type_attr(node)
    is_draw = "Random" in node.op or "Truncated" in node.op
    # The quotient is first rounded to its own type, which may make it whole.
    rounds_twice = node.op in ("FloorDiv", "TruncateDiv") and dtype.is_floating
    return (
        key is not None
        and not (is_draw or rounds_twice)
        and node.op not in _WIDTH_MATTERS
        and _allows(node, key, dtype)
    )


def _allows(node: Node, key: str, dtype: tf.DType) -> bool:
    definition = op_def(node.op)
    return definition is not None and dtype in definition.allowed_dtypes.get(key, [dtype])


def wider_type(node: Node, legality: Legality) -> tf.DType | None:
    key = type_attr(node)
    if key is None or legality.takes(node.op, f"{key}={node.attrs[key].name}"):
        return None
    dtype = node.attrs[key]
    choices = list(_WIDER.get(dtype, ()))
    if node.op in _ONLY_SELECT and dtype in _EXACT_FLOAT:
        choices.append(_EXACT_FLOAT[dtype])
    taken = (wide for wide in choices if legality.takes(node.op, f"{key}={wide.name}"))
    return next((wide for wide in taken if can_widen(node, wide)), None)


def with_other_indices(node: Node, unshown: Form, legality: Legality) -> dict[str, tf.DType]:
    """Index types that make the node's form one that was shown, if there are such."""
    types = {}
    for key, _, _ in (fact.partition("=") for fact in unshown):
        if key not in _INDEX_ATTRS or key == type_attr(node):
            return {}
        taken = [dtype for dtype in _INDEX_TYPES if legality.takes(node.op, f"{key}={dtype.name}")]
        if not taken or not _allows(node, key, taken[0]):
            return {}
        types[key] = taken[0]
    return types


def widen(node: Node, dtype: tf.DType) -> None:
    """Replace ``node`` by the same op in ``dtype``."""
    key = type_attr(node)
    assert key is not None
    narrow, builder = node.attrs[key], Builder.replacing(node)
    wide = _retyped(node, {key: dtype}, builder)
    results = list(wide.outputs)
    is_gather = node.op in ("Gather", "GatherV2") or node.op.startswith("SparseSegment")
    if is_gather and not node.inputs[0].constant():
        wide.set_input(0, _shielded(wide.inputs[0], builder))
    elif _may_give_the_limit(node):
        limit = builder.constant(narrow.min if "Max" in node.op else narrow.max, dtype)
        results = [builder.op("Maximum" if "Max" in node.op else "Minimum", wide.output, limit)]
    elif node.op in ("BroadcastTo", "Empty", "OnesLike"):
        results = [_shielded(wide.output, builder)]
    _finish(node, results, builder)


def _may_give_the_limit(node: Node) -> bool:
    """The extreme of no numbers is the limit of their type."""
    if node.op in ("Max", "Min"):
        return node.output.dtype.is_integer and not node.inputs[0].shape.num_elements()
    return node.op in ("UnsortedSegmentMax", "UnsortedSegmentMin")


def retype_indices(node: Node, types: Mapping[str, tf.DType]) -> None:
    builder = Builder.replacing(node)
    retyped = _retyped(node, types, builder)
    _finish(node, retyped.outputs, builder)


def _retyped(node: Node, types: Mapping[str, tf.DType], builder: Builder) -> Node:
    definition = op_def(node.op)
    assert definition is not None

    def new_types(ports: tuple[Port, ...]) -> list[tf.DType | None]:
        return [types.get(port.type_attr) for port in ports for _ in port.dtypes(node.attrs)]

    operands = [
        _converted(value, dtype, builder) if dtype else value
        for value, dtype in zip(node.inputs, new_types(definition.inputs), strict=True)
    ]
    specs = [
        (dtype or value.dtype, value.shape)
        for value, dtype in zip(node.outputs, new_types(definition.outputs), strict=True)
    ]
    name = f"{node.name}/{next(iter(types.values())).name}"
    new = node.function.add_node(
        node.op, operands, specs, {**node.attrs, **types}, name, node.device
    )
    new.add_controls(node.controls)
    return new


def _converted(value: Value, dtype: tf.DType, builder: Builder) -> Value:
    constant = value.constant()
    if value.dtype is tf.int64 and dtype is tf.int32:  # The end of a slice may be "no limit".
        if constant:
            return builder.constant(constant.numpy().clip(dtype.min, dtype.max), dtype)
        value = builder.op("Minimum", value, builder.constant(dtype.max, tf.int64))
        value = builder.op("Maximum", value, builder.constant(dtype.min, tf.int64))
    elif constant and constant.is_small:
        return builder.constant(constant.numpy().astype(dtype.as_numpy_dtype), dtype)
    return builder.cast(value, dtype)


def _finish(node: Node, results: list[Value], builder: Builder) -> None:
    pairs = zip(results, node.outputs, strict=True)
    node.replace_with([builder.cast(new, old.dtype) for new, old in pairs])


def _shielded(value: Value, builder: Builder) -> Value:
    """Converters swap a cast with some ops, unless another op stands between them."""
    return builder.op("Maximum", value, value)
