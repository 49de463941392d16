"""Which ops can safely run where the original might not have run them.

An op can fail for its operands' shapes or for their values. And where its result goes unused,
its gradient is zero times its slope, which is NaN if the slope is not finite.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.shapes import Fact, Shapes
from tfx_passes.analysis.shapes.facts import Entries, static
from tfx_passes.ir import Function, Node, Value
from tfx_passes.ir.kernels import Operand, infer_shapes, public_attrs
from tfx_passes.ops import traits
from tfx_passes.ops.operands import channel_axis
from tfx_passes.ops.registry import RulesByOp
from tfx_passes.ops.slices import subscripts
from tfx_passes.ops.slopes import BLOCKS_GRADIENTS, KEEPS_ZERO_GRADIENTS

# Kernels broadcast and slice up to this rank.
MAX_RANK = 5

_TAKES_ANY_SHAPE = traits.UNARY_ELEMENTWISE | traits.SHAPE_QUERIES | {"Const", "NoOp"}


def may_fail(node: Node, shapes: Shapes) -> bool:
    """Whether some operands could make ``node`` raise. Variables count as initialised."""
    return checks_values(node) or not shapes_fit(node, shapes)


def checks_values(node: Node) -> bool:
    """Whether an op that ``shapes_fit`` knows can still fail, for the values of its operands."""
    if node.op in ("GatherV2", "ResourceGather"):
        return True
    if node.op not in (*traits.DIVISIONS, "Pow") or not node.output.dtype.is_integer:
        return False
    right = node.inputs[1].constant()
    return right is None or not (right.numpy() > 0).all()


def shapes_fit(node: Node, shapes: Shapes) -> bool:
    """Whether the op is sure to accept its operands' shapes, and to give those it declares."""
    facts = [shapes[value] for value in node.inputs]
    if node.op == "ReadVariableOp":
        return all(promises_no_more(node.output, held) for held in _held(facts[0]))
    if any(value.dtype is tf.variant for value in node.inputs) and node.op != "Identity":
        return False
    if node.op not in _TAKES_ANY_SHAPE:
        check = _CHECKS.get(node.op)
        if check is None or any(fact.dims is None for fact in facts) or not check(node, shapes):
            return False
    return node.op in ("Const", "NoOp", "ResourceGather") or _declares_what_follows(node, facts)


def promises_no_more(value: Value, fact: Fact) -> bool:
    """Whether ``fact`` implies the declared shape. ``set_shape`` holds only where it runs."""
    return value.dtype in (tf.resource, tf.variant) or fact.shape.is_subtype_of(value.shape)


def integers(fact: Fact) -> tuple[int, ...] | None:
    """The entries of a short integer tensor, if all of them are known."""
    numbers = tuple(entry for entry in fact.contents or () if isinstance(entry, int))
    return numbers if fact.contents is not None and len(numbers) == len(fact.contents) else None


def same_dims(facts: Iterable[Fact]) -> bool:
    first, *others = (fact.dims for fact in facts)
    return first is not None and None not in first and all(dims == first for dims in others)


def as_operands(node: Node, facts: Sequence[Fact]) -> tuple[Operand, ...]:
    """What a shape function can be told of ``facts``."""
    return tuple(
        Operand(
            value.dtype,
            None if fact.dims is None else static(fact.dims),
            fact.constant,
            None if fact.contents is None else static(fact.contents),
        )
        for value, fact in zip(node.inputs, facts, strict=True)
    )


def keeps_zero_gradients(node: Node) -> bool:
    """Whether zero gradients of the results give zero gradients of the operands, come what may."""
    if node.op in ("Mul", "RealDiv"):
        factors = node.inputs if node.op == "Mul" else node.inputs[1:]
        constants = [tensor.numpy() for value in factors if (tensor := value.constant())]
        return any(np.isfinite(array).all() and array.all() for array in constants)
    return node.op in KEEPS_ZERO_GRADIENTS or node.op in BLOCKS_GRADIENTS


def is_differentiable(value: Value) -> bool:
    dtype = value.dtype
    return dtype.is_floating or dtype.is_complex or dtype in (tf.variant, tf.resource)


def differentiated_values(function: Function) -> set[Value]:
    """The values that a gradient of the function's results can reach."""
    reached: set[Value] = set()
    pending = list(function.results)
    while pending:
        value = pending.pop()
        if value not in reached and is_differentiable(value):
            reached.add(value)
            pending += [] if value.node.op in BLOCKS_GRADIENTS else value.node.inputs
    return reached


def _held(handle: Fact) -> Sequence[Fact]:
    return handle.store.items if handle.store else ()


def _declares_what_follows(node: Node, facts: list[Fact]) -> bool:
    if node.op == "Identity":
        return promises_no_more(node.output, facts[0])
    operands = as_operands(node, facts)
    inferred = infer_shapes(node.op, public_attrs(node.attrs), operands)
    return inferred is not None and all(
        promises_no_more(value, Fact(dims))
        for value, dims in zip(node.outputs, inferred, strict=True)
    )


# The checks below see operands of known rank. What is static, the shape function checks.

_Check = Callable[[Node, Shapes], bool]
_CHECKS = RulesByOp[_Check]()


def _dims(node: Node, shapes: Shapes) -> list[Entries]:
    return [shapes[value].dims or () for value in node.inputs]


def _agree(*dims: object) -> bool:
    return len(dims) <= 1 or (None not in dims and len(set(dims)) == 1)


def _broadcast(shapes: Sequence[Entries]) -> bool:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(dims)) + dims for dims in shapes]
    columns = ([dim for dim in column if dim != 1] for column in zip(*padded, strict=True))
    return rank <= MAX_RANK and all(_agree(*column) for column in columns)


def _is_static(dims: Entries, axes: Iterable[int] | None, least: int = 0) -> bool:
    sizes = [dims[axis] if -len(dims) <= axis < len(dims) else None for axis in axes or ()]
    return axes is not None and all(isinstance(size, int) and size >= least for size in sizes)


@_CHECKS.enter(*traits.BROADCASTING - {"Betainc"})
def _elementwise(node: Node, shapes: Shapes) -> bool:
    return _broadcast(_dims(node, shapes))


@_CHECKS.enter(*traits.SAME_SHAPE_ELEMENTWISE, "Pack")
def _alike(node: Node, shapes: Shapes) -> bool:
    return len(node.inputs) == 1 or same_dims(shapes[value] for value in node.inputs)


@_CHECKS.enter("BiasAdd")
def _bias(node: Node, shapes: Shapes) -> bool:
    value, bias = _dims(node, shapes)
    return node.attrs["data_format"] == b"NHWC" and len(value) > 1 and _agree(value[-1], *bias)


@_CHECKS.enter("MatMul", "BatchMatMulV2")
def _product(node: Node, shapes: Shapes) -> bool:
    a, b = _dims(node, shapes)
    flip_a, flip_b = (node.attrs[name] for name in traits.MATRIX_PRODUCTS[node.op])
    return (
        min(len(a), len(b)) >= 2
        and _agree(a[-1 - flip_a], b[-2 + flip_b])
        and _broadcast([a[:-2], b[:-2]])
    )


@_CHECKS.enter(*traits.ON_EACH_IMAGE)
def _images(node: Node, shapes: Shapes) -> bool:
    images, *others = _dims(node, shapes)
    if channel_axis(node.attrs.get("data_format", b"NHWC")) != -1 or len(images) < 4:
        return False
    sized = [images[1:], (shapes[node.output].dims or (None, None))[1:], *others]
    return all(_is_static(dims, range(len(dims)), 1) for dims in sized)


@_CHECKS.enter("Pad", "PadV2")
def _pad(node: Node, shapes: Shapes) -> bool:
    amounts = node.inputs[1].constant()
    return bool(amounts and amounts.size and amounts.numpy().min() >= 0)


@_CHECKS.enter(*traits.REDUCTIONS)
def _reduction(node: Node, shapes: Shapes) -> bool:
    rank, axes = len(_dims(node, shapes)[0]), integers(shapes[node.inputs[1]])
    return axes is not None and len({axis % max(rank, 1) for axis in axes}) == len(axes)


@_CHECKS.enter("ExpandDims", "Transpose", "Tile", "ReverseV2", *traits.SCANS)
def _with_constant(node: Node, shapes: Shapes) -> bool:
    rank, numbers = len(_dims(node, shapes)[0]), integers(shapes[node.inputs[1]])
    if numbers is None or rank > MAX_RANK:
        return False
    if node.op == "Tile":
        return all(number >= 0 for number in numbers)
    if node.op == "Transpose":
        return sorted(numbers) == list(range(rank))
    return node.op not in traits.SCANS or -rank <= numbers[0] < rank


@_CHECKS.enter("ArgMax", "ArgMin")
def _position(node: Node, shapes: Shapes) -> bool:
    return _is_static(_dims(node, shapes)[0], integers(shapes[node.inputs[1]]), 1)


@_CHECKS.enter("Softmax", "LogSoftmax")
def _softmax(node: Node, shapes: Shapes) -> bool:
    return len(_dims(node, shapes)[0]) > 0


@_CHECKS.enter("Split")
def _split(node: Node, shapes: Shapes) -> bool:
    return _is_static(_dims(node, shapes)[1], integers(shapes[node.inputs[0]]))


@_CHECKS.enter("SplitV")
def _split_unevenly(node: Node, shapes: Shapes) -> bool:
    sizes, axis = (integers(shapes[value]) for value in node.inputs[1:])
    return sizes is not None and _is_static(_dims(node, shapes)[0], axis)


@_CHECKS.enter("Unpack")
def _unpack(node: Node, shapes: Shapes) -> bool:
    return _is_static(_dims(node, shapes)[0], [node.attrs["axis"]])


@_CHECKS.enter("Squeeze")
def _squeeze(node: Node, shapes: Shapes) -> bool:
    (dims,) = _dims(node, shapes)
    return _is_static(dims, node.attrs["squeeze_dims"] or range(len(dims)))


@_CHECKS.enter("ConcatV2")
def _concat(node: Node, shapes: Shapes) -> bool:
    parts, axis = _dims(node, shapes)[:-1], integers(shapes[node.inputs[-1]])
    rank = len(parts[0])
    if axis is None or rank == 0 or any(len(dims) != rank for dims in parts):
        return False
    columns = enumerate(zip(*parts, strict=True))
    return all(_agree(*column) for index, column in columns if index != axis[0] % rank)


@_CHECKS.enter("Reshape")
def _reshape(node: Node, shapes: Shapes) -> bool:
    def factors(dims: Entries) -> tuple[int, Counter[object]]:
        numbers = [dim for dim in dims if isinstance(dim, int)]
        return math.prod(numbers), Counter(dim for dim in dims if not isinstance(dim, int))

    given, wanted = _dims(node, shapes)[0], shapes[node.inputs[1]].contents
    if wanted is None or None in wanted:
        return False
    (size, symbols), (wanted_size, wanted_symbols) = factors(given), factors(wanted)
    if -1 in wanted:
        return not wanted_symbols and wanted_size < 0 and size % wanted_size == 0
    return size == wanted_size and (symbols == wanted_symbols or size == 0)


@_CHECKS.enter("StridedSlice")
def _slice(node: Node, shapes: Shapes) -> bool:
    dims, found = _dims(node, shapes)[0], subscripts(node, shapes)
    if found is None or len(dims) > MAX_RANK:
        return False
    return all(
        item.part is not None and isinstance(dim, int) and -dim <= item.part.start < dim
        for item, dim in zip(found, dims, strict=True)
        if item.is_index
    )


@_CHECKS.enter("GatherV2", "ResourceGather")
def _gather(node: Node, shapes: Shapes) -> bool:
    if node.op == "ResourceGather":
        return node.attrs["batch_dims"] == 0
    return node.attrs["batch_dims"] == 0 and integers(shapes[node.inputs[2]]) is not None


@_CHECKS.enter("OneHot")
def _one_hot(node: Node, shapes: Shapes) -> bool:
    return integers(shapes[node.inputs[1]]) is not None
