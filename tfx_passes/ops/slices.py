"""The subscript that a StridedSlice stands for, with its masks spelled out."""

from typing import NamedTuple

from tfx_passes.ir import Node
from tfx_passes.ops.known import Facts


class Subscript(NamedTuple):
    """What is taken of one axis of the operand."""

    position: int | None  # In `begin`, `end` and `strides`; None if the axis is not named.
    is_index: bool
    # None if it is known only at run time. An index is its `start`.
    part: slice | None

    @property
    def is_whole(self) -> bool:
        return not self.is_index and self.part in (slice(None, None, 1), slice(0, None, 1))


_UNNAMED = Subscript(None, False, slice(None, None, 1))


def subscripts(node: Node, shapes: Facts) -> list[Subscript] | None:
    """One for each axis of the operand, so new axes are left out. None if they are not known."""
    dims, attrs = shapes[node.inputs[0]].dims, node.attrs
    begin, end, strides = (shapes[value].contents or () for value in node.inputs[1:])
    if dims is None or not begin or not len(begin) == len(end) == len(strides):
        return None
    found: list[Subscript] = []
    gap = None
    for position, (start, stop, stride) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if attrs["ellipsis_mask"] & bit:
            gap = len(found)
        elif not attrs["new_axis_mask"] & bit:
            is_index = bool(attrs["shrink_axis_mask"] & bit)
            if not isinstance(stride, int) or stride == 0 or (is_index and stride < 0):
                return None
            has_start = is_index or not attrs["begin_mask"] & bit
            has_stop = not is_index and not attrs["end_mask"] & bit
            is_known = all(isinstance(e, int) for e in [start] * has_start + [stop] * has_stop)
            part = slice(start if has_start else None, stop if has_stop else None, stride)
            found.append(Subscript(position, is_index, part if is_known else None))
    if len(found) > len(dims):
        return None
    gap = len(found) if gap is None else gap
    return found[:gap] + [_UNNAMED] * (len(dims) - len(found)) + found[gap:]
