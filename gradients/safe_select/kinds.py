"""How the entries of an op's results depend on those of its operands."""

import enum

from tfx_passes.ir import Branch, Node, region_of
from tfx_passes.ops import traits
from tfx_passes.ops.slopes import (
    KEEPS_ZERO_GRADIENTS,
    LINEAR_IN_ALL_ENTRIES,
    LINEAR_IN_SOME_ENTRIES,
    PROBLEM_RANK,
)


class Kind(enum.Enum):
    SELECT = enum.auto()
    BRANCH = enum.auto()
    ELEMENTWISE = enum.auto()
    # It moves or adds up entries, so its gradient multiplies by nothing that could be infinite.
    LINEAR = enum.auto()
    # Leading axes number independent problems: rows, matrices or examples.
    BATCHED = enum.auto()
    REDUCTION = enum.auto()
    # Sums of products, in which one operand's entries scale the other's gradient.
    PRODUCT = enum.auto()
    CUSTOM = enum.auto()  # It is followed only if its gradient is known to be elementwise.
    OTHER = enum.auto()


def kind_of(node: Node) -> Kind:
    op = node.op
    if node.overrides_gradient:
        return Kind.CUSTOM
    if op in ("Select", "SelectV2"):
        return Kind.SELECT
    if traits.is_elementwise(op) or op in traits.NOT_BROADCASTING:
        return Kind.ELEMENTWISE
    if isinstance(region_of(node), Branch):
        return Kind.BRANCH
    if op in LINEAR_IN_ALL_ENTRIES or op in LINEAR_IN_SOME_ENTRIES:
        return Kind.LINEAR
    if op in traits.REDUCTIONS or op in traits.SCANS:
        return Kind.REDUCTION
    if op in PROBLEM_RANK:
        return Kind.BATCHED
    if op in traits.MATRIX_PRODUCTS or op == "Einsum":
        return Kind.PRODUCT
    # TensorFlow's CPU kernels cannot transpose a dilated convolution, which finds its masks.
    if op in traits.CONVOLUTIONS and set(node.attrs["dilations"]) == {1}:
        return Kind.PRODUCT
    return Kind.OTHER


def uses_every_entry(node: Node) -> bool:
    return node.op not in LINEAR_IN_SOME_ENTRIES and kind_of(node) not in (Kind.SELECT, Kind.BRANCH)


def can_make_nan(node: Node) -> bool:
    """Whether a zero gradient of a result can turn into NaN on its way to an operand."""
    kind = kind_of(node)
    return kind is Kind.CUSTOM or (
        kind not in (Kind.SELECT, Kind.LINEAR) and node.op not in KEEPS_ZERO_GRADIENTS
    )
